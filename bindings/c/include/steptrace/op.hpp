// Ops that are registered once, so that an execution writes neither name nor inputs. Include <steptrace.hpp>, not this.
#pragma once

#include "guards.hpp"

#include <string>
#include <vector>

namespace steptrace {
inline namespace STEPTRACE_VARIANT_ {

/// A node of a graph, which is in the recording. Copy it freely. An empty one records nothing.
class Op {
public:
    class Builder;

    static Builder builder(std::string_view name, std::string_view op_type);

    /// Begins one execution.
    STEPTRACE_INLINE Span begin() const noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (is_open()) return Span(steptrace_begin(&site_, nullptr, 0));
        }
        return {};
    }

    /// Ends `previous` and begins one execution, on one reading of the clock.
    STEPTRACE_INLINE Span begin_after([[maybe_unused]] Span previous) const noexcept {
        if constexpr (STEPTRACE_COMPILED_IN) {
            if (is_open()) return Span(steptrace_begin_after(&site_, previous.release(), nullptr, 0));
        }
        return {};
    }

    /// Whether an execution on this thread would be recorded now.
    [[nodiscard]] STEPTRACE_INLINE bool is_enabled() const noexcept {
        return steptrace_is_registered(&site_) && enabled(category_, level_);
    }

private:
    [[nodiscard]] STEPTRACE_INLINE bool is_open() const noexcept {
        return steptrace_is_open(static_cast<std::uint32_t>(category_), level_) && steptrace_is_registered(&site_);
    }

    /// The library does not change a site that is registered.
    mutable steptrace_site site_{};
    Category category_ = Category::Compute;
    unsigned level_ = 1;
};

/// The description of an `Op`. It copies its texts.
class Op::Builder {
public:
    Builder(std::string_view name, std::string_view op_type) : name_(name), op_type_(op_type) {}

    /// `n`, `n:1`, or `^n` for a control input.
    Builder& input(std::string_view name) {
        inputs_.emplace_back(name);
        return *this;
    }

    template <class Names = std::initializer_list<std::string_view>>
    Builder& inputs(const Names& names) {
        for (const auto& name : names) {
            input(name);
        }
        return *this;
    }

    /// In place of the thread's device.
    Builder& device(std::string_view name) {
        device_.emplace(name);
        return *this;
    }

    /// The session whose graph it is in.
    Builder& session(std::string_view name) {
        session_.emplace(name);
        return *this;
    }

    Builder& category(Category chosen) noexcept {
        op_.category_ = chosen;
        return *this;
    }

    Builder& level(unsigned chosen) noexcept {
        op_.level_ = chosen;
        return *this;
    }

    /// An op that is not expensive has level 2.
    Builder& expensive(bool is_expensive) noexcept { return level(is_expensive ? 1 : 2); }

    /// Makes its executions tag the device work that is launched in them.
    Builder& annotation() noexcept {
        kind_ = STEPTRACE_KIND_ANNOTATION;
        return *this;
    }

    /// Registers the op. Its texts stay in memory for the life of the process, once each.
    [[nodiscard]] Op build() const {
        Op op = op_;
        if constexpr (STEPTRACE_COMPILED_IN) {
            steptrace_description description{};
            description.abi_version = STEPTRACE_ABI_VERSION;
            description.kind = kind_;
            description.category = static_cast<std::uint32_t>(op.category_);
            description.level = op.level_;
            description.name = name_.c_str();
            description.op_type = op_type_.c_str();
            description.device = device_ ? device_->c_str() : nullptr;
            std::vector<const char*> names;
            names.reserve(inputs_.size());
            for (const std::string& name : inputs_) {
                names.push_back(name.c_str());
            }
            const char* const its_session = session_ ? session_->c_str() : nullptr;
            steptrace_register_op(&op.site_, &description, its_session, names.data(), names.size(), nullptr);
        }
        return op;
    }

private:
    Op op_;
    std::uint32_t kind_ = STEPTRACE_KIND_ACTIVITY;
    std::string name_, op_type_;
    std::optional<std::string> device_, session_;
    std::vector<std::string> inputs_;
};

inline Op::Builder Op::builder(std::string_view name, std::string_view op_type) { return {name, op_type}; }

} // namespace STEPTRACE_VARIANT_
} // namespace steptrace
