// What an event can carry, and how each C++ type becomes a value of the ABI. Include <steptrace.hpp>, not this.
#pragma once

#if __cplusplus < 201703L
#error "steptrace.hpp needs C++17 or later. steptrace.h works with earlier versions."
#endif

#include "../steptrace.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <string_view>
#include <type_traits>

// With STEPTRACE_OFF the classes do nothing, so a linker must not take them for those of a file that records.
#ifdef STEPTRACE_OFF
#define STEPTRACE_VARIANT_ off
#else
#define STEPTRACE_VARIANT_ on
#endif

namespace steptrace {
inline namespace STEPTRACE_VARIANT_ {

/// What `STEPTRACE` switches on and off.
enum class Category : std::uint32_t {
    /// For a macro whose category is given at run time, with `.category(...)`.
    Any = STEPTRACE_CATEGORY_DEFAULT,
    Compute = STEPTRACE_CATEGORY_COMPUTE,
    Inner = STEPTRACE_CATEGORY_INNER,
    ScheduleClosure = STEPTRACE_CATEGORY_SCHEDULE_CLOSURE,
    RunClosure = STEPTRACE_CATEGORY_RUN_CLOSURE,
    Communication = STEPTRACE_CATEGORY_COMMUNICATION,
    Memcpy = STEPTRACE_CATEGORY_MEMCPY,
    Memory = STEPTRACE_CATEGORY_MEMORY,
    Input = STEPTRACE_CATEGORY_INPUT,
    Wait = STEPTRACE_CATEGORY_WAIT,
    Launch = STEPTRACE_CATEGORY_LAUNCH,
    Kernel = STEPTRACE_CATEGORY_KERNEL,
    Forward = STEPTRACE_CATEGORY_FORWARD,
    Backward = STEPTRACE_CATEGORY_BACKWARD,
    Optimization = STEPTRACE_CATEGORY_OPTIMIZATION,
    Step = STEPTRACE_CATEGORY_STEP,
    User = STEPTRACE_CATEGORY_USER,
};

/// The moment at which work was handed on, for that work to follow. An empty one links nothing.
using Flow = steptrace_flow;

namespace detail {

/// A `steptrace_value` without its union, so that it stays in registers. gcc builds a union in memory and then copies
/// it in wider pieces, which stalls the processor.
class Value {
public:
    STEPTRACE_INLINE Value() noexcept = default;

    STEPTRACE_INLINE static Value of_words(std::uint32_t tag, std::uint64_t first, std::uint64_t second = 0) noexcept {
        Value value;
        value.tag_ = tag;
        value.first_ = first;
        value.second_ = second;
        return value;
    }

    STEPTRACE_INLINE static Value of_pointer(std::uint32_t tag, const void* pointer, std::size_t count = 0) noexcept {
        Value value = of_words(tag, 0, count);
        value.pointer_ = pointer;
        value.is_pointer_ = true;
        return value;
    }

    /// An empty view can have a null pointer, which the library takes for no value.
    STEPTRACE_INLINE static Value of_text(const char* first, std::size_t size) noexcept {
        return of_pointer(STEPTRACE_VALUE_TEXT, first != nullptr ? first : "", size);
    }

    /// Every member of the union is laid out as a list or a flow, or as the start of one.
    STEPTRACE_INLINE void store(steptrace_value& place) const noexcept {
        place.tag = tag_;
        if (is_pointer_) {
            place.data.list.items = pointer_;
            place.data.list.count = static_cast<std::size_t>(second_);
        } else {
            place.data.flow.opaque[0] = first_;
            place.data.flow.opaque[1] = second_;
        }
    }

    STEPTRACE_INLINE operator steptrace_value() const noexcept {
        steptrace_value whole;
        store(whole);
        return whole;
    }

private:
    std::uint32_t tag_ = STEPTRACE_VALUE_NONE;
    bool is_pointer_ = false;
    const void* pointer_ = nullptr;
    std::uint64_t first_ = 0, second_ = 0;
};

} // namespace detail

/// A name that has been interned, and so costs no lookup. Its memory is never freed.
class Name {
public:
    Name() = default;
    explicit Name([[maybe_unused]] std::string_view text) noexcept {
        if constexpr (STEPTRACE_COMPILED_IN)
            raw_ = steptrace_intern(detail::Value::of_text(text.data(), text.size())).data.name;
    }

    [[nodiscard]] const steptrace_name* raw() const noexcept { return raw_; }

private:
    const steptrace_name* raw_ = nullptr;
};

namespace detail {

template <class T, template <class> class Expression, class = void>
inline constexpr bool has = false;
template <class T, template <class> class Expression>
inline constexpr bool has<T, Expression, std::void_t<Expression<T>>> = true;

template <class T>
using IfChars = decltype(std::string_view(std::declval<const T&>().data(), std::declval<const T&>().size()));
template <class T>
using Item = std::decay_t<decltype(*std::begin(std::declval<const T&>()))>;
template <class T>
using IfIntegers = std::enable_if_t<std::is_integral_v<Item<T>>>;
template <class T>
using IfWords = std::enable_if_t<sizeof(*std::data(std::declval<const T&>())) == sizeof(std::int64_t)>;

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

/// The type that a value has when it is there.
template <class T>
struct Present {
    using Type = T;
};
template <class T>
struct Present<std::optional<T>> : Present<T> {};

template <class T>
inline constexpr bool is_text = std::is_convertible_v<const T&, const char*> || has<T, IfChars> ||
                                std::is_convertible_v<const T&, std::string_view> || std::is_same_v<T, Name>;
template <class T>
inline constexpr bool is_integer = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
inline constexpr bool is_list = has<T, IfIntegers> && !is_text<T>;

/// What a list in braces is taken for.
using Braces = std::initializer_list<std::int64_t>;

/// A copy of a list as integers of 64 bits. It holds one more than the recorder keeps, which then marks the cut.
class WideList {
public:
    // Leaves the items as they are, since zeroing them would cost more than the event.
    WideList() noexcept {} // NOLINT(modernize-use-equals-default)

    template <class T>
    void assign(const T& list) noexcept {
        count_ = 0;
        for (const auto& item : list) {
            if (count_ == std::size(items_)) break;
            items_[count_++] = static_cast<std::int64_t>(item);
        }
    }

    [[nodiscard]] const std::int64_t* data() const noexcept { return items_; }
    [[nodiscard]] std::size_t size() const noexcept { return count_; }

private:
    std::int64_t items_[129];
    std::size_t count_ = 0;
};

struct NoRoom {};

/// Where a value of this type is converted, if it cannot be borrowed as it is.
template <class T, class Inner = typename Present<T>::Type>
using Room = std::conditional_t<is_list<Inner> && !has<Inner, IfWords>, WideList, NoRoom>;

template <class T>
STEPTRACE_INLINE Value text_value(const T& text) noexcept {
    static_assert(is_text<T>, "steptrace: a name is a string, a string_view or a steptrace::Name");
    if constexpr (std::is_same_v<T, Name>) {
        return Value::of_pointer(STEPTRACE_VALUE_NAME, text.raw());
    } else if constexpr (std::is_array_v<T> && std::extent_v<T> != 0) {
        // A buffer that is full has no NUL.
        const char* end = std::char_traits<char>::find(text, std::extent_v<T>, '\0');
        return Value::of_text(text, end != nullptr ? static_cast<std::size_t>(end - text) : std::extent_v<T>);
    } else if constexpr (has<T, IfChars>) {
        return Value::of_text(text.data(), text.size());
    } else if constexpr (std::is_convertible_v<const T&, const char*>) {
        const char* const first = text;
        return first != nullptr ? Value::of_text(first, std::strlen(first)) : Value();
    } else {
        const std::string_view view = text;
        return Value::of_text(view.data(), view.size());
    }
}

template <class T>
STEPTRACE_INLINE Value integer_value(const T& number) noexcept {
    static_assert(is_integer<T>, "steptrace: this takes an integer");
    if constexpr (std::is_enum_v<T>) {
        return detail::integer_value(static_cast<std::underlying_type_t<T>>(number));
    } else if constexpr (std::is_signed_v<T>) {
        return Value::of_words(STEPTRACE_VALUE_INT, static_cast<std::uint64_t>(number));
    } else {
        return Value::of_words(STEPTRACE_VALUE_UINT, static_cast<std::uint64_t>(number));
    }
}

template <class T>
STEPTRACE_INLINE Value time_value(const T& unix_ns) noexcept {
    static_assert(std::is_integral_v<T>,
                  "steptrace: a time is Unix nanoseconds, or a time_point of system_clock or steady_clock");
    return detail::integer_value(unix_ns);
}

template <class Duration>
STEPTRACE_INLINE Value time_value(const std::chrono::time_point<std::chrono::system_clock, Duration>& time) noexcept {
    return detail::integer_value(std::chrono::duration_cast<std::chrono::nanoseconds>(time.time_since_epoch()).count());
}

template <class Duration>
inline Value time_value(const std::chrono::time_point<std::chrono::steady_clock, Duration>& time) noexcept {
    const auto age = std::chrono::steady_clock::now() - time;
    return detail::time_value(std::chrono::system_clock::now() - age);
}

/// The result borrows from `value` and from `room`.
template <class T>
STEPTRACE_INLINE Value any_value([[maybe_unused]] const T& value, [[maybe_unused]] Room<T>& room) noexcept {
    if constexpr (is_optional<T>) {
        return value ? detail::any_value(*value, room) : Value();
    } else if constexpr (std::is_same_v<T, std::nullopt_t> || std::is_null_pointer_v<T>) {
        return {};
    } else if constexpr (std::is_same_v<T, bool>) {
        return Value::of_words(STEPTRACE_VALUE_BOOL, value ? 1 : 0);
    } else if constexpr (is_integer<T>) {
        return detail::integer_value(value);
    } else if constexpr (std::is_floating_point_v<T>) {
        const auto number = static_cast<double>(value);
        std::uint64_t bits = 0;
        std::memcpy(&bits, &number, sizeof bits);
        return Value::of_words(STEPTRACE_VALUE_FLOAT, bits);
    } else if constexpr (is_text<T>) {
        return detail::text_value(value);
    } else if constexpr (is_list<T>) {
        // Only the library reads the items, so `long long` may stand for `long`.
        constexpr bool is_unsigned_word = std::is_unsigned_v<Item<T>> && sizeof(Item<T>) == sizeof(std::uint64_t);
        constexpr std::uint32_t tag = is_unsigned_word ? STEPTRACE_VALUE_UINTS : STEPTRACE_VALUE_INTS;
        if constexpr (has<T, IfWords>) {
            return Value::of_pointer(tag, std::data(value), static_cast<std::size_t>(std::size(value)));
        } else {
            room.assign(value);
            return Value::of_pointer(tag, room.data(), room.size());
        }
    } else {
        static_assert(is_list<T>, "steptrace: a value is a number, a bool, text, a list of integers, or an optional");
        return {};
    }
}

} // namespace detail

/// Whether an event of this category and level would be recorded on this thread now.
[[nodiscard]] STEPTRACE_INLINE bool enabled([[maybe_unused]] Category category = Category::User,
                                            [[maybe_unused]] unsigned level = 1) noexcept {
    if constexpr (STEPTRACE_COMPILED_IN) {
        const auto number = static_cast<std::uint32_t>(category);
        return steptrace_is_open(number, level) && steptrace_is_enabled(number, level);
    }
    return false;
}

/// Names this thread in recordings.
template <class T>
void set_thread_name([[maybe_unused]] const T& name) noexcept {
    if constexpr (STEPTRACE_COMPILED_IN) steptrace_set_thread_name(detail::text_value(name));
}

/// Sets the device of this thread's later activities, unless they name their own.
template <class T>
void set_thread_device([[maybe_unused]] const T& device) noexcept {
    if constexpr (STEPTRACE_COMPILED_IN) steptrace_set_thread_device(detail::text_value(device));
}

} // namespace STEPTRACE_VARIANT_
} // namespace steptrace
