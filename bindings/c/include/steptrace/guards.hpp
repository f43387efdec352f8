// Guards, which end a span, a step or a stay in a step when they are destroyed. Include <steptrace.hpp>, not this.
//
// All that they do is inline and passes their handles by value. So a guard lives in registers, and one that holds
// nothing costs no store.
#pragma once

#include "tensors.hpp"
#include "values.hpp"

#include <exception>
#include <utility>

#ifdef __GLIBCXX__
#include <cxxabi.h>
#endif

namespace steptrace {
inline namespace STEPTRACE_VARIANT_ {
namespace detail {

#ifdef __GLIBCXX__
/// The start of `__cxa_eh_globals`, as section 2.2.2 of the Itanium C++ ABI's part on exceptions lays it out.
struct ExceptionGlobals {
    void* caught;
    unsigned uncaught;
};

// Hidden, since a variable that libraries share would keep `dlclose` from unloading them.
__attribute__((visibility("hidden"))) inline thread_local const unsigned* uncaught_count = nullptr;

__attribute__((visibility("hidden"), noinline)) inline const unsigned* find_uncaught_count() noexcept {
    return uncaught_count = &reinterpret_cast<const ExceptionGlobals*>(abi::__cxa_get_globals())->uncaught;
}

/// `std::uncaught_exceptions`, without its three nested calls.
STEPTRACE_INLINE unsigned uncaught_exceptions() noexcept {
    const unsigned* const count = uncaught_count;
    return *(__builtin_expect(count != nullptr, 1) ? count : find_uncaught_count());
}
#else
STEPTRACE_INLINE unsigned uncaught_exceptions() noexcept { return static_cast<unsigned>(std::uncaught_exceptions()); }
#endif

__attribute__((cold, noinline)) inline void mark([[maybe_unused]] steptrace_span span,
                                                 [[maybe_unused]] std::uint32_t fact) noexcept {
    if constexpr (STEPTRACE_COMPILED_IN) steptrace_set(span, fact, steptrace_none());
}

} // namespace detail

// Makes a call of the ABI if this guard holds something. With STEPTRACE_OFF it is not even linked.
#define STEPTRACE_IF_HELD_(...)          \
    if constexpr (STEPTRACE_COMPILED_IN) \
        if (__builtin_expect(raw_.id != 0, 0)) __VA_ARGS__

/// A span that has begun, or nothing. It ends when the guard is destroyed or assigned to, in any order.
///
/// Until it is detached it belongs to the thread that began it. Its methods do nothing unless it is recorded.
class [[nodiscard]] Span {
public:
    STEPTRACE_INLINE Span() noexcept = default;

    /// Takes over a span that has just begun through the C ABI.
    STEPTRACE_INLINE explicit Span(steptrace_span span) noexcept : raw_{span.id, span.owner} {
        if constexpr (STEPTRACE_COMPILED_IN) {
            exceptions_ = detail::uncaught_exceptions();
            if (__builtin_expect(exceptions_ != 0, 0)) detail::mark(span, STEPTRACE_FACT_CLEANUP);
        }
    }

    STEPTRACE_INLINE Span(Span&& other) noexcept : raw_(other.release()), exceptions_(other.exceptions_) {}

    STEPTRACE_INLINE Span& operator=(Span&& other) noexcept {
        const steptrace_span next = other.release();
        end();
        raw_ = next;
        exceptions_ = other.exceptions_;
        return *this;
    }

    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;

    STEPTRACE_INLINE ~Span() { end(); }

    /// Ends it now. If an exception is unwinding through it, it is marked `panicked`, which counts as failed.
    STEPTRACE_INLINE void end() noexcept {
        STEPTRACE_IF_HELD_({
            if (detail::uncaught_exceptions() > exceptions_) detail::mark(raw_, STEPTRACE_FACT_PANICKED);
            steptrace_end(release());
        });
    }

    /// Whether it holds a span, so that what would be added to it is worth preparing.
    STEPTRACE_INLINE explicit operator bool() const noexcept { return STEPTRACE_COMPILED_IN && raw_.id != 0; }

    /// Takes it off this thread, so that any thread can add to it and end it. Do this before a `co_await`.
    STEPTRACE_INLINE void detach() noexcept { STEPTRACE_IF_HELD_(raw_ = steptrace_detach(raw_)); }

    /// Adds a field, or gives one a new value.
    template <class Key, class T = detail::Braces>
    STEPTRACE_INLINE void field([[maybe_unused]] const Key& name, [[maybe_unused]] const T& value) const noexcept {
        STEPTRACE_IF_HELD_({
            detail::Room<T> room;
            steptrace_field(raw_, detail::text_value(name), detail::any_value(value, room));
        });
    }

    template <class T>
    STEPTRACE_INLINE void fail(const T& reason) const noexcept {
        if (*this) set(STEPTRACE_FACT_FAILED, detail::text_value(reason));
    }

    /// Notes that the work was abandoned before it finished.
    STEPTRACE_INLINE void cancel() const noexcept { set(STEPTRACE_FACT_CANCELLED, steptrace_none()); }

    /// Gives the size of a transfer or a collective, once it is known.
    STEPTRACE_INLINE void bytes(std::uint64_t count) const noexcept {
        set(STEPTRACE_FACT_BYTES, steptrace_uint(count));
    }

    /// Starts a flow at this span, for other work to follow.
    [[nodiscard]] STEPTRACE_INLINE Flow flow() const noexcept {
        STEPTRACE_IF_HELD_(return steptrace_flow_from(raw_));
        return {};
    }

    /// Notes that this span waited for `cause`, or was caused by it.
    STEPTRACE_INLINE void follows(Flow cause) const noexcept { set(STEPTRACE_FACT_FOLLOWS, steptrace_follows(cause)); }

    /// Gives the time at which the op was ready to run.
    template <class T>
    STEPTRACE_INLINE void scheduled_at(const T& time) const noexcept {
        if (*this) set(STEPTRACE_FACT_SCHEDULED, detail::time_value(time));
    }

    /// Notes that the op's inputs are prepared, and its kernel starts now.
    STEPTRACE_INLINE void kernel_start() const noexcept { set(STEPTRACE_FACT_KERNEL_START, steptrace_none()); }

    STEPTRACE_INLINE void kernel_end() const noexcept { set(STEPTRACE_FACT_KERNEL_END, steptrace_none()); }

    /// Adds an input of the op: `n`, `n:1`, or `^n` for a control input.
    template <class T>
    STEPTRACE_INLINE void input(const T& name) const noexcept {
        if (*this) set(STEPTRACE_FACT_INPUT, detail::text_value(name));
    }

    STEPTRACE_INLINE void output([[maybe_unused]] const Output& tensor) const noexcept {
        STEPTRACE_IF_HELD_({
            const steptrace_output whole = tensor.raw();
            steptrace_add_output(raw_, &whole);
        });
    }

    STEPTRACE_INLINE void memory([[maybe_unused]] const MemoryUse& use) const noexcept {
        STEPTRACE_IF_HELD_(steptrace_add_memory(raw_, &use.raw()));
    }

    /// Gives the op's scratch memory, and the memory that it keeps between steps.
    STEPTRACE_INLINE void memory_stats([[maybe_unused]] std::uint64_t temporary_bytes,
                                       [[maybe_unused]] std::uint64_t persistent_bytes) const noexcept {
        STEPTRACE_IF_HELD_(steptrace_memory_stats(raw_, temporary_bytes, persistent_bytes));
    }

    /// Notes that the op allocates `count` bytes now. Their release can come after the op ends.
    template <class T>
    // NOLINTNEXTLINE(modernize-use-nodiscard): memory that is never freed needs no `Allocation`.
    STEPTRACE_INLINE Allocation allocate([[maybe_unused]] const T& allocator,
                                         [[maybe_unused]] std::uint64_t count) const noexcept {
        STEPTRACE_IF_HELD_(return Allocation(steptrace_allocate(raw_, detail::text_value(allocator), count, 0)));
        return {};
    }

    /// The handle, for the C ABI.
    [[nodiscard]] STEPTRACE_INLINE steptrace_span raw() const noexcept { return raw_; }

    /// Gives up the handle, and leaves the span open.
    [[nodiscard]] STEPTRACE_INLINE steptrace_span release() noexcept {
        return {std::exchange(raw_.id, std::uint64_t{0}), raw_.owner};
    }

private:
    STEPTRACE_INLINE void set([[maybe_unused]] std::uint32_t fact,
                              [[maybe_unused]] steptrace_value value) const noexcept {
        STEPTRACE_IF_HELD_(steptrace_set(raw_, fact, value));
    }

    steptrace_span raw_{};
    /// How many were unwinding when it began.
    unsigned exceptions_ = 0;
};

/// Keeps this thread in a step until it is destroyed.
class [[nodiscard]] Entered {
public:
    STEPTRACE_INLINE Entered() noexcept = default;
    STEPTRACE_INLINE explicit Entered(steptrace_stay stay) noexcept : raw_(stay) {}
    STEPTRACE_INLINE Entered(Entered&& other) noexcept : raw_(std::exchange(other.raw_, {})) {}

    STEPTRACE_INLINE Entered& operator=(Entered&& other) noexcept {
        const Entered earlier(std::exchange(raw_, std::exchange(other.raw_, {})));
        return *this;
    }

    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;

    STEPTRACE_INLINE ~Entered() { STEPTRACE_IF_HELD_(steptrace_leave(raw_)); }

private:
    steptrace_stay raw_{};
};

#undef STEPTRACE_IF_HELD_

/// Puts other threads, or later work, in a step. Copy it freely. An empty one is no step.
class StepContext {
public:
    StepContext() = default;
    explicit StepContext(const steptrace_context& context) noexcept : raw_(context) {}

    /// The step that this thread is in.
    [[nodiscard]] STEPTRACE_INLINE static StepContext current() noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (are_steps_on()) return StepContext(steptrace_current_context());
        }
        return {};
    }

    /// The step with this id, for code that has nothing but the id.
    [[nodiscard]] STEPTRACE_INLINE static StepContext of_id([[maybe_unused]] std::uint64_t step_id) noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (are_steps_on()) return StepContext(steptrace_context_of_id(step_id));
        }
        return {};
    }

    STEPTRACE_INLINE Entered enter() const noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (are_steps_on()) return Entered(steptrace_enter(raw_));
        }
        return {};
    }

    [[nodiscard]] std::optional<std::uint64_t> id() const noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (std::uint64_t found = 0; steptrace_context_id(raw_, &found)) return found;
        }
        return std::nullopt;
    }

    [[nodiscard]] const steptrace_context& raw() const noexcept { return raw_; }

private:
    STEPTRACE_INLINE static bool are_steps_on() noexcept { return steptrace_is_open(STEPTRACE_CATEGORY_STEP, 1); }

    steptrace_context raw_{};
};

/// A step that has begun, or nothing. This thread is in it until it ends or is detached.
class [[nodiscard]] Step : private Span {
public:
    STEPTRACE_INLINE Step() noexcept = default;
    STEPTRACE_INLINE Step(steptrace_span step, const steptrace_context& its_context) noexcept
        : Span(step), context_(its_context) {}

    [[nodiscard]] STEPTRACE_INLINE StepContext context() const noexcept { return context_; }

    using Span::cancel;
    using Span::detach;
    using Span::end;
    using Span::fail;
    using Span::field;
    using Span::flow;
    using Span::follows;
    using Span::raw;
    using Span::operator bool;

private:
    StepContext context_;
};

} // namespace STEPTRACE_VARIANT_
} // namespace steptrace
