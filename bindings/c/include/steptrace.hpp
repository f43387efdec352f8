// steptrace for C++17: macros that record, and guards that end what they began. docs/cpp.md is the manual.
//
//     STEPTRACE_STEP(id);
//     STEPTRACE_REGION("load", steptrace::Category::Input).field("rows", 64);
//     auto op = STEPTRACE_BEGIN_ACTIVITY(node.name(), node.type());
//
// There is nothing to initialize or flush: run the program with STEPTRACE=1. While its category is off, a macro is one
// load and a branch, and evaluates neither its arguments nor what is chained to it. STEPTRACE_OFF compiles it out.
#pragma once

#include "steptrace/event.hpp"
#include "steptrace/guards.hpp"
#include "steptrace/op.hpp"
#include "steptrace/values.hpp"

// But for a step, each macro can take a category, a level or both after the arguments below. They must be constants.
// Options and fields are chained to it: see `detail::Event`.

/// Each lasts until the end of its scope.
#define STEPTRACE_STEP(id) STEPTRACE_SCOPE_(step) = STEPTRACE_BEGIN_STEP(id)
/// (name)
#define STEPTRACE_REGION(...) STEPTRACE_SCOPE_(region) = STEPTRACE_BEGIN_REGION(__VA_ARGS__)
/// (name, op_type)
#define STEPTRACE_ACTIVITY(...) STEPTRACE_SCOPE_(activity) = STEPTRACE_BEGIN_ACTIVITY(__VA_ARGS__)
/// (name, op_type). An activity that also tags the device work launched in it.
#define STEPTRACE_ANNOTATION(...) STEPTRACE_SCOPE_(annotation) = STEPTRACE_BEGIN_ANNOTATION(__VA_ARGS__)
/// (tensor, from, to). The receiving side of a transfer.
#define STEPTRACE_TRANSFER(...) STEPTRACE_SCOPE_(transfer) = STEPTRACE_BEGIN_TRANSFER(__VA_ARGS__)
/// (tensor, from, to). The sending side, for a send that can block.
#define STEPTRACE_SENDING(...) STEPTRACE_SCOPE_(sending) = STEPTRACE_BEGIN_SENDING(__VA_ARGS__)
/// (name, group, seq). This rank's part in a collective.
#define STEPTRACE_COLLECTIVE(...) STEPTRACE_SCOPE_(collective) = STEPTRACE_BEGIN_COLLECTIVE(__VA_ARGS__)

/// Each does as the macro without BEGIN, and gives the guard: a `steptrace::Step`, or else a `steptrace::Span`.
#define STEPTRACE_BEGIN_STEP(id) STEPTRACE_EVENT_(STEPTRACE_KIND_STEP, STEPTRACE_LAST_).with_id(id)
#define STEPTRACE_BEGIN_REGION(...) STEPTRACE_NAMED_(STEPTRACE_KIND_REGION, __VA_ARGS__, STEPTRACE_LAST_)
#define STEPTRACE_BEGIN_ACTIVITY(...) STEPTRACE_OP_(STEPTRACE_KIND_ACTIVITY, __VA_ARGS__, STEPTRACE_LAST_)
#define STEPTRACE_BEGIN_ANNOTATION(...) STEPTRACE_OP_(STEPTRACE_KIND_ANNOTATION, __VA_ARGS__, STEPTRACE_LAST_)
#define STEPTRACE_BEGIN_TRANSFER(...) \
    STEPTRACE_WITH_2_(STEPTRACE_KIND_TRANSFER, with_from, with_to, __VA_ARGS__, STEPTRACE_LAST_)
#define STEPTRACE_BEGIN_SENDING(...) \
    STEPTRACE_WITH_2_(STEPTRACE_KIND_SENDING, with_from, with_to, __VA_ARGS__, STEPTRACE_LAST_)
#define STEPTRACE_BEGIN_COLLECTIVE(...) \
    STEPTRACE_WITH_2_(STEPTRACE_KIND_COLLECTIVE, group, seq, __VA_ARGS__, STEPTRACE_LAST_)

/// (name). A point in time.
#define STEPTRACE_INSTANT(...) STEPTRACE_NAMED_(STEPTRACE_KIND_INSTANT, __VA_ARGS__, STEPTRACE_LAST_)
/// (name, value). A sample of a number.
#define STEPTRACE_COUNTER(...) STEPTRACE_WITH_1_(STEPTRACE_KIND_COUNTER, with_value, __VA_ARGS__, STEPTRACE_LAST_)
/// (name). The handing of work to another thread. It gives the `steptrace::Flow` that the work follows.
#define STEPTRACE_SCHEDULE(...) STEPTRACE_NAMED_(STEPTRACE_KIND_SCHEDULE, __VA_ARGS__, STEPTRACE_LAST_)
/// (tensor, from, to). The sending side of a transfer, just before the send.
#define STEPTRACE_SENT(...) STEPTRACE_WITH_2_(STEPTRACE_KIND_SENT, with_from, with_to, __VA_ARGS__, STEPTRACE_LAST_)
/// (name, correlation). The launch of device work.
#define STEPTRACE_LAUNCH(...) STEPTRACE_WITH_1_(STEPTRACE_KIND_LAUNCH, correlation, __VA_ARGS__, STEPTRACE_LAST_)
/// (name, device, start, end). Work that ran on a device, reported from any thread and at any later time.
#define STEPTRACE_DEVICE_WORK(...) \
    STEPTRACE_WITH_3_(STEPTRACE_KIND_DEVICE_WORK, device, start, end, __VA_ARGS__, STEPTRACE_LAST_)

// The rest is not for use outside this file.

#define STEPTRACE_PASTE_(left, right) left##right
#define STEPTRACE_JOIN_(left, right) STEPTRACE_PASTE_(left, right)
#define STEPTRACE_SCOPE_(kind) [[maybe_unused]] const auto STEPTRACE_JOIN_(steptrace_##kind##_, __LINE__)

// C++17 wants at least one variable argument, so each list ends in this.
#define STEPTRACE_LAST_ ::steptrace::detail::Last()

// A constant array can be a buffer whose text changes, so only the spelling tells a literal.
#define STEPTRACE_TEXT_(text) ::std::bool_constant<::steptrace::detail::spells_a_literal(#text)>(), text

#define STEPTRACE_CHOICE_(kind, ...) ::steptrace::detail::choose(kind, __VA_ARGS__)

// It has no parentheses around it, so that what the caller chains to it joins the branch that records.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define STEPTRACE_CHOSEN_(kind, choice)                                                          \
    !::steptrace::detail::should_record<choice>()                                                \
        ? ::steptrace::detail::Result<kind>()                                                    \
        : ::steptrace::detail::Record() & ::steptrace::detail::Start<choice>(                    \
                                              []() noexcept {                                    \
                                                  static ::steptrace_site steptrace_static_site; \
                                                  return &steptrace_static_site;                 \
                                              }(),                                               \
                                              __FILE__, __LINE__)
// NOLINTEND(bugprone-macro-parentheses)

#define STEPTRACE_EVENT_(kind, ...) STEPTRACE_CHOSEN_(kind, STEPTRACE_CHOICE_(kind, __VA_ARGS__))
#define STEPTRACE_NAMED_(kind, name, ...) STEPTRACE_EVENT_(kind, __VA_ARGS__).with_name(STEPTRACE_TEXT_(name))
#define STEPTRACE_OP_(kind, name, op_type, ...) \
    STEPTRACE_NAMED_(kind, name, __VA_ARGS__).with_op_type(STEPTRACE_TEXT_(op_type))
#define STEPTRACE_WITH_1_(kind, option1, name, value1, ...) STEPTRACE_NAMED_(kind, name, __VA_ARGS__).option1(value1)
#define STEPTRACE_WITH_2_(kind, option1, option2, name, value1, value2, ...) \
    STEPTRACE_NAMED_(kind, name, __VA_ARGS__).option1(value1).option2(value2)
#define STEPTRACE_WITH_3_(kind, option1, option2, option3, name, value1, value2, value3, ...) \
    STEPTRACE_NAMED_(kind, name, __VA_ARGS__).option1(value1).option2(value2).option3(value3)
