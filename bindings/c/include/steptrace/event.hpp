// What the macros expand to. Include <steptrace.hpp>, not this.
//
// A macro and the calls chained to it make a **chain** of temporaries: a `Start`, and a `Link` for each name, option
// or field. Its type says how many values the event has, and which options its kind takes. `Record` walks it to gather
// the values, and once more at the first event, to describe the macro's static site. The compiler leaves only the
// stores of the values.
#pragma once

#include "guards.hpp"

namespace steptrace {
inline namespace STEPTRACE_VARIANT_ {
namespace detail {

/// Whether source text is nothing but string literals.
constexpr bool spells_a_literal(const char* source) noexcept {
    bool is_inside = false;
    for (; *source != '\0'; ++source) {
        if (*source == '"') {
            is_inside = !is_inside;
        } else if (is_inside && *source == '\\') {
            ++source;
        } else if (!is_inside && *source != ' ') {
            return false;
        }
    }
    return true;
}

/// The name of a chained field, which the site keeps from its first event. C++20 checks that it is a constant.
class FieldName {
public:
#ifdef __cpp_consteval
    template <std::size_t Size>
    consteval FieldName(const char (&literal)[Size]) noexcept : text_(literal) {}
#else
    template <std::size_t Size>
    constexpr FieldName(const char (&literal)[Size]) noexcept : text_(literal) {}
#endif

    /// For a name that changes, call `field` on the guard.
    template <std::size_t Size>
    FieldName(char (&buffer)[Size]) = delete;

    [[nodiscard]] constexpr const char* text() const noexcept { return text_; }

private:
    const char* text_;
};

/// A kind, a category and a level, in one template argument so that a macro's expansion has no bare comma.
using Choice = std::uint32_t;

constexpr std::uint32_t kind_of(Choice choice) noexcept { return choice >> 16; }
constexpr std::uint32_t category_of(Choice choice) noexcept { return choice >> 8 & 0xff; }
constexpr std::uint32_t level_of(Choice choice) noexcept { return choice & 0xff; }

template <class... Kinds>
constexpr bool is_among(std::uint32_t kind, Kinds... kinds) noexcept {
    return ((kind == static_cast<std::uint32_t>(kinds)) || ...);
}

constexpr bool is_op(std::uint32_t kind) noexcept {
    return is_among(kind, STEPTRACE_KIND_ACTIVITY, STEPTRACE_KIND_ANNOTATION);
}

constexpr bool is_transfer(std::uint32_t kind) noexcept {
    return is_among(kind, STEPTRACE_KIND_TRANSFER, STEPTRACE_KIND_SENT, STEPTRACE_KIND_SENDING);
}

constexpr bool takes_a_group(std::uint32_t kind) noexcept {
    return is_among(kind, STEPTRACE_KIND_COLLECTIVE, STEPTRACE_KIND_DEVICE_WORK);
}

constexpr bool takes_a_stream(std::uint32_t kind) noexcept {
    return is_among(kind, STEPTRACE_KIND_REGION, STEPTRACE_KIND_LAUNCH, STEPTRACE_KIND_DEVICE_WORK);
}

constexpr bool has_span_guard(std::uint32_t kind) noexcept {
    return is_op(kind) || is_among(kind, STEPTRACE_KIND_REGION, STEPTRACE_KIND_TRANSFER, STEPTRACE_KIND_SENDING,
                                   STEPTRACE_KIND_COLLECTIVE);
}

constexpr Category usual_category(std::uint32_t kind) noexcept {
    if (is_op(kind)) return Category::Compute;
    if (is_transfer(kind) || kind == STEPTRACE_KIND_COLLECTIVE) return Category::Communication;
    if (kind == STEPTRACE_KIND_STEP) return Category::Step;
    if (kind == STEPTRACE_KIND_DEVICE_WORK) return Category::Kernel;
    if (kind == STEPTRACE_KIND_LAUNCH) return Category::Launch;
    if (kind == STEPTRACE_KIND_SCHEDULE) return Category::ScheduleClosure;
    return Category::User;
}

/// Ends a macro's arguments.
struct Last {};

constexpr Choice choose(std::uint32_t kind, Category category, long long level, Last /*last*/) noexcept {
    const bool is_known = level >= 1 && level <= STEPTRACE_MAX_LEVEL;
    return kind << 16 | static_cast<std::uint32_t>(category) << 8 | (is_known ? static_cast<std::uint32_t>(level) : 0);
}
constexpr Choice choose(std::uint32_t kind, Category category, Last last) noexcept {
    return choose(kind, category, 1, last);
}
constexpr Choice choose(std::uint32_t kind, long long level, Last last) noexcept {
    return choose(kind, usual_category(kind), level, last);
}
constexpr Choice choose(std::uint32_t kind, Last last) noexcept { return choose(kind, 1, last); }

/// The one load and the branch.
template <Choice Chosen>
STEPTRACE_INLINE bool should_record() noexcept {
    static_assert(level_of(Chosen) != 0, "steptrace: a level is from 1 to 4");
    if constexpr (STEPTRACE_COMPILED_IN) {
        if (!steptrace_is_open(category_of(Chosen), level_of(Chosen))) return false;
        // Until the library has read its settings, the gate is open at every level. Asking makes it read them.
        if (!steptrace_is_open(category_of(Chosen), STEPTRACE_MAX_LEVEL)) return true;
        static_cast<void>(steptrace_is_enabled(STEPTRACE_CATEGORY_STEP, 1));
        return steptrace_is_open(category_of(Chosen), level_of(Chosen));
    }
    return false;
}

/// What a macro of this kind gives.
template <std::uint32_t Kind>
using Result = std::conditional_t<has_span_guard(Kind), Span,
                                  std::conditional_t<Kind == STEPTRACE_KIND_STEP, Step,
                                                     std::conditional_t<Kind == STEPTRACE_KIND_SCHEDULE, Flow, void>>>;

/// What a link of a chain is.
enum class Role {
    // In the site.
    LiteralName,
    LiteralOpType,
    // Arguments of the call that records.
    StepId,
    StepLevel,
    Previous,
    // Among the event's values: options by the type that they take, and then fields.
    Text,
    Integer,
    Time,
    Flow,
    Step,
    Any,
    Field,
};

template <class Earlier, Role ItsRole, class T>
class Link;

/// What can be chained to a macro. The options are those of the macros in Rust.
template <class Self, Choice Chosen>
class Event {
public:
    static constexpr Choice choice = Chosen;
    static constexpr std::uint32_t kind = kind_of(Chosen);

    /// `name` must be a literal.
    template <class T = Braces>
    STEPTRACE_INLINE auto field(FieldName name, const T& value) const noexcept {
        return link<Role::Field>(name.text(), value);
    }

#define STEPTRACE_OPTION_(method, option, role, is_taken)                                     \
    template <class T>                                                                        \
    STEPTRACE_INLINE auto method(const T& value) const noexcept {                             \
        static_assert(is_taken, "steptrace: this kind of event has no option `" #option "`"); \
        return link<Role::role>(#option, value);                                              \
    }

    // Your own times, the flow that caused it, and a `StepContext` or an id in place of the thread's step.
    STEPTRACE_OPTION_(start, start, Time, true)
    STEPTRACE_OPTION_(end, end, Time,
                      has_span_guard(kind) || is_among(kind, STEPTRACE_KIND_STEP, STEPTRACE_KIND_DEVICE_WORK))
    STEPTRACE_OPTION_(follows, follows, Flow, true)
    STEPTRACE_OPTION_(step, step, Step, kind != STEPTRACE_KIND_STEP)
    // Chosen at run time. The macro's own level is tested first.
    STEPTRACE_OPTION_(level, level, Integer, kind != STEPTRACE_KIND_STEP)

    STEPTRACE_OPTION_(session, session, Text, kind == STEPTRACE_KIND_STEP)
    STEPTRACE_OPTION_(trace, trace, StepLevel, kind == STEPTRACE_KIND_STEP)

    STEPTRACE_OPTION_(device, device, Text, is_op(kind) || takes_a_stream(kind))
    STEPTRACE_OPTION_(label, label, Any, is_op(kind))
    STEPTRACE_OPTION_(scheduled, scheduled, Time, is_op(kind))
    STEPTRACE_OPTION_(kernel_start, kernel_start, Time, is_op(kind))
    STEPTRACE_OPTION_(kernel_end, kernel_end, Time, is_op(kind))

    STEPTRACE_OPTION_(bytes, bytes, Integer, is_transfer(kind) || takes_a_group(kind))
    STEPTRACE_OPTION_(id, id, Any, is_transfer(kind))
    STEPTRACE_OPTION_(method, method, Text, kind == STEPTRACE_KIND_TRANSFER)
    STEPTRACE_OPTION_(details, details, Any, kind == STEPTRACE_KIND_TRANSFER)

    STEPTRACE_OPTION_(group, group, Text, takes_a_group(kind))
    STEPTRACE_OPTION_(seq, seq, Integer, takes_a_group(kind))
    STEPTRACE_OPTION_(size, size, Integer, takes_a_group(kind))
    STEPTRACE_OPTION_(rank, rank, Integer, takes_a_group(kind))

    STEPTRACE_OPTION_(stream, stream, Any, takes_a_stream(kind))
    STEPTRACE_OPTION_(correlation, correlation, Integer,
                      is_among(kind, STEPTRACE_KIND_LAUNCH, STEPTRACE_KIND_DEVICE_WORK))
    STEPTRACE_OPTION_(clock_domain, clock_domain, Text, kind == STEPTRACE_KIND_DEVICE_WORK)

    // The macros pass their own arguments to these.
    STEPTRACE_OPTION_(with_id, id, StepId, kind == STEPTRACE_KIND_STEP)
    STEPTRACE_OPTION_(with_value, value, Any, kind == STEPTRACE_KIND_COUNTER)
    STEPTRACE_OPTION_(with_from, from, Text, is_transfer(kind))
    STEPTRACE_OPTION_(with_to, to, Text, is_transfer(kind))

#undef STEPTRACE_OPTION_

    /// Chosen at run time.
    STEPTRACE_INLINE auto category(const Category& value) const noexcept {
        static_assert(category_of(Chosen) == STEPTRACE_CATEGORY_DEFAULT,
                      "steptrace: to choose a category at run time, give the macro steptrace::Category::Any");
        return link<Role::Integer>("category", value);
    }

    /// An op that is not expensive has level 2. Here and below, the last parameter is a temporary for the link to
    /// borrow.
    STEPTRACE_INLINE auto expensive(bool is_expensive, unsigned&& its_level = 0) const noexcept {
        static_assert(is_op(kind), "steptrace: this kind of event has no option `expensive`");
        its_level = is_expensive ? 1 : 2;
        return level(its_level);
    }

    /// Ends `previous` and begins this span on one reading of the clock. Assign the result to `previous`.
    STEPTRACE_INLINE auto after(Span& previous, Span*&& place = nullptr) const noexcept {
        static_assert(is_op(kind) || kind == STEPTRACE_KIND_REGION,
                      "steptrace: this kind of event has no option `after`");
        place = &previous;
        return link<Role::Previous>("after", place);
    }

    template <class IsLiteral, class T>
    STEPTRACE_INLINE auto with_name(IsLiteral /*is_literal*/, const T& name) const noexcept {
        constexpr Role role = IsLiteral::value ? Role::LiteralName : Role::Text;
        return link<role>("name", name);
    }

    template <class IsLiteral, class T>
    STEPTRACE_INLINE auto with_op_type(IsLiteral /*is_literal*/, const T& op_type) const noexcept {
        constexpr Role role = IsLiteral::value ? Role::LiteralOpType : Role::Text;
        return link<role>("op_type", op_type);
    }

private:
    template <Role ItsRole, class T>
    STEPTRACE_INLINE Link<Self, ItsRole, T> link(const char* name, const T& value) const noexcept {
        return {static_cast<const Self&>(*this), name, value};
    }
};

/// What `Record` gathers besides the values.
struct Call {
    steptrace_site* site = nullptr;
    std::uint64_t step_id = 0;
    std::int32_t step_level = STEPTRACE_SAMPLED;
    Span* previous = nullptr;
};

template <Choice Chosen>
class Start : public Event<Start<Chosen>, Chosen> {
public:
    static constexpr std::size_t options = 0, fields = 0;

    STEPTRACE_INLINE Start(steptrace_site* site, const char* file, std::uint32_t line) noexcept
        : site_(site), file_(file), line_(line) {}

    STEPTRACE_INLINE void describe(steptrace_description& description, const char** /*option_names*/,
                                   const char** /*field_names*/) const noexcept {
        description.file = file_;
        description.line = line_;
    }

    STEPTRACE_INLINE void gather(Call& call, steptrace_value* /*option_values*/,
                                 steptrace_value* /*field_values*/) const noexcept {
        call.site = site_;
    }

private:
    steptrace_site* site_;
    const char* file_;
    std::uint32_t line_;
};

/// It borrows its value, and the links before it. All of them last until the end of the macro's statement.
template <class Earlier, Role ItsRole, class T>
class Link : public Event<Link<Earlier, ItsRole, T>, Earlier::choice> {
    static constexpr bool is_field = ItsRole == Role::Field, is_option = ItsRole >= Role::Text && !is_field;

public:
    static constexpr std::size_t options = Earlier::options + (is_option ? 1 : 0);
    static constexpr std::size_t fields = Earlier::fields + (is_field ? 1 : 0);
    static_assert(options + fields <= STEPTRACE_MAX_VALUES,
                  "steptrace: a macro takes up to 32 options and fields; add more with the guard's `field`");

    STEPTRACE_INLINE Link(const Earlier& earlier, const char* name, const T& value) noexcept
        : earlier_(earlier), name_(name), value_(value) {}

    STEPTRACE_INLINE void describe(steptrace_description& description, const char** option_names,
                                   const char** field_names) const noexcept {
        earlier_.describe(description, option_names, field_names);
        if constexpr (ItsRole == Role::LiteralName) description.name = value_;
        if constexpr (ItsRole == Role::LiteralOpType) description.op_type = value_;
        if constexpr (is_option) option_names[Earlier::options] = name_;
        if constexpr (is_field) field_names[Earlier::fields] = name_;
    }

    STEPTRACE_INLINE void gather(Call& call, steptrace_value* option_values,
                                 steptrace_value* field_values) const noexcept {
        earlier_.gather(call, option_values, field_values);
        if constexpr (ItsRole == Role::StepId) call.step_id = steptrace_value(detail::integer_value(value_)).data.u64;
        if constexpr (ItsRole == Role::StepLevel)
            call.step_level = std::optional<std::int32_t>(value_).value_or(STEPTRACE_SAMPLED);
        if constexpr (ItsRole == Role::Previous) call.previous = value_;
        if constexpr (is_option) option_value(value_).store(option_values[Earlier::options]);
        if constexpr (is_field) detail::any_value(value_, room_).store(field_values[Earlier::fields]);
    }

private:
    template <class Given>
    STEPTRACE_INLINE Value option_value(const Given& given) const noexcept {
        if constexpr (is_optional<Given>) {
            return given ? option_value(*given) : Value();
        } else if constexpr (ItsRole == Role::Text) {
            return detail::text_value(given);
        } else if constexpr (ItsRole == Role::Time) {
            return detail::time_value(given);
        } else if constexpr (ItsRole == Role::Flow) {
            return Value::of_words(STEPTRACE_VALUE_FLOW, given.opaque[0], given.opaque[1]);
        } else if constexpr (ItsRole == Role::Step && std::is_same_v<Given, StepContext>) {
            return Value::of_pointer(STEPTRACE_VALUE_CONTEXT, &given.raw());
        } else if constexpr (ItsRole == Role::Any) {
            return detail::any_value(given, room_);
        } else {
            return detail::integer_value(given);
        }
    }

    const Earlier& earlier_;
    const char* name_;
    const T& value_;
    mutable Room<T> room_;
};

/// Names with commas between them, as a description takes them.
class NameList {
public:
    NameList(const char* const* names, std::size_t count) noexcept {
        for (std::size_t index = 0; index < count; ++index) {
            // The library would divide a name at a comma and skip a blank one, and the values would then be misnamed.
            const std::string_view name = names[index];
            for (const char letter : name.find_first_not_of(" \t\n\v\f\r") == std::string_view::npos ? "_" : name) {
                push(letter == ',' ? '_' : letter);
            }
            push(',');
        }
    }

    [[nodiscard]] const char* text() const noexcept { return text_; }

private:
    void push(char letter) noexcept {
        if (size_ + 1 < sizeof text_) text_[size_++] = letter;
    }

    // Longer than the library takes, so that it refuses a list that was cut.
    char text_[1032] = {};
    std::size_t size_ = 0;
};

/// Threads and signal handlers can do this at once for one site.
__attribute__((cold, noinline)) inline void register_site([[maybe_unused]] steptrace_site& site, Choice choice,
                                                          const steptrace_description& description,
                                                          const char* const* names, std::size_t options,
                                                          std::size_t fields) noexcept {
    const NameList option_names(names, options);
    const NameList field_names(names + options, fields);
    steptrace_description whole = description;
    whole.abi_version = STEPTRACE_ABI_VERSION;
    whole.kind = kind_of(choice);
    whole.category = category_of(choice);
    whole.level = level_of(choice);
    whole.options = option_names.text();
    whole.fields = field_names.text();
    if constexpr (STEPTRACE_COMPILED_IN) steptrace_register(&site, &whole, nullptr);
}

/// `Record() & chain` records the event. The operator binds less tightly than the calls that are chained.
struct Record {
    template <class Chain>
    STEPTRACE_INLINE Result<Chain::kind> operator&(const Chain& chain) const noexcept {
        constexpr std::size_t count = Chain::options + Chain::fields;
        constexpr std::size_t room = count == 0 ? 1 : count;
        Call call;
        steptrace_value values[room];
        chain.gather(call, values, values + Chain::options);
        if (__builtin_expect(!steptrace_is_registered(call.site), 0)) {
            steptrace_description description{};
            const char* names[room] = {};
            chain.describe(description, names, names + Chain::options);
            register_site(*call.site, Chain::choice, description, names, Chain::options, Chain::fields);
        }
        [[maybe_unused]] const steptrace_value* const first = count == 0 ? nullptr : values;
        if constexpr (!STEPTRACE_COMPILED_IN) {
            return Result<Chain::kind>();
        } else if constexpr (Chain::kind == STEPTRACE_KIND_STEP) {
            steptrace_context context{};
            return {steptrace_begin_step(call.site, call.step_id, call.step_level, first, count, &context), context};
        } else if constexpr (has_span_guard(Chain::kind)) {
            return Span(call.previous != nullptr
                            ? steptrace_begin_after(call.site, call.previous->release(), first, count)
                            : steptrace_begin(call.site, first, count));
        } else {
            return static_cast<Result<Chain::kind>>(steptrace_record(call.site, first, count));
        }
    }
};

} // namespace detail
} // namespace STEPTRACE_VARIANT_
} // namespace steptrace
