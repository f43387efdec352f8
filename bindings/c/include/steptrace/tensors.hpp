// What an op says of its outputs and its memory. Include <steptrace.hpp>, not this.
#pragma once

#include "values.hpp"

namespace steptrace {
inline namespace STEPTRACE_VARIANT_ {

/// The type of a tensor's elements. Any number of TensorFlow's `DataType` can be cast to it.
enum class DataType : std::uint32_t {
    Unknown = STEPTRACE_DTYPE_UNKNOWN,
    Bool = STEPTRACE_DTYPE_BOOL,
    String = STEPTRACE_DTYPE_STRING,
    BF16 = STEPTRACE_DTYPE_BF16,
    F16 = STEPTRACE_DTYPE_F16,
    F32 = STEPTRACE_DTYPE_F32,
    F64 = STEPTRACE_DTYPE_F64,
    I8 = STEPTRACE_DTYPE_I8,
    I16 = STEPTRACE_DTYPE_I16,
    I32 = STEPTRACE_DTYPE_I32,
    I64 = STEPTRACE_DTYPE_I64,
    U8 = STEPTRACE_DTYPE_U8,
    U16 = STEPTRACE_DTYPE_U16,
    U32 = STEPTRACE_DTYPE_U32,
    U64 = STEPTRACE_DTYPE_U64,
};

/// One output of an op. It copies the shape, and borrows the allocator's name.
class Output {
public:
    template <class Shape = detail::Braces>
    Output(std::uint32_t slot, DataType type, const Shape& shape) noexcept {
        static_assert(detail::is_list<Shape>, "steptrace: a shape is a list of integers");
        raw_.slot = slot;
        raw_.dtype = static_cast<std::uint32_t>(type);
        shape_.assign(shape);
    }

    /// The bytes that the op asked for.
    Output& bytes(std::uint64_t count) noexcept {
        raw_.bytes = steptrace_uint(count);
        return *this;
    }

    template <class T>
    Output& allocator(const T& name) noexcept {
        raw_.allocator = detail::text_value(name);
        return *this;
    }

    /// The bytes that the allocator gave, and its id for the buffer.
    Output& allocation(std::uint64_t allocated_bytes, std::uint64_t id) noexcept {
        raw_.allocated_bytes = steptrace_uint(allocated_bytes);
        raw_.allocation_id = id;
        return *this;
    }

    /// The input whose buffer this output shares.
    Output& alias_input(std::uint32_t port) noexcept {
        raw_.alias_input = steptrace_uint(port);
        return *this;
    }

    [[nodiscard]] steptrace_output raw() const noexcept {
        steptrace_output whole = raw_;
        whole.shape = shape_.data();
        whole.dimensions = shape_.size();
        return whole;
    }

private:
    steptrace_output raw_{};
    detail::WideList shape_;
};

/// An op's use of one allocator, in bytes. It borrows the allocator's name.
class MemoryUse {
public:
    /// `total` is all that the op allocated.
    template <class T>
    MemoryUse(const T& allocator, std::uint64_t total) noexcept : raw_{detail::text_value(allocator), total, 0, 0, 0} {}

    /// The most that it held at once.
    MemoryUse& peak(std::uint64_t bytes) noexcept {
        raw_.peak = bytes;
        return *this;
    }

    /// What it still held when it ended.
    MemoryUse& live(std::uint64_t bytes) noexcept {
        raw_.live = bytes;
        return *this;
    }

    /// What was in use in the whole allocator then.
    MemoryUse& allocator_in_use(std::uint64_t bytes) noexcept {
        raw_.allocator_in_use = bytes;
        return *this;
    }

    [[nodiscard]] const steptrace_memory_use& raw() const noexcept { return raw_; }

private:
    steptrace_memory_use raw_;
};

/// Memory that an op allocated. Keep it with the buffer.
class Allocation {
public:
    Allocation() = default;
    explicit Allocation(const steptrace_allocation& allocation) noexcept : raw_(allocation) {}

    /// Notes that the memory is freed, from any thread. A second call does nothing.
    void release() noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (steptrace_is_open(STEPTRACE_CATEGORY_DEFAULT, 1)) steptrace_release(raw_, 0);
        }
        raw_ = {};
    }

private:
    steptrace_allocation raw_{};
};

} // namespace STEPTRACE_VARIANT_
} // namespace steptrace
