// Runs the scenario that its argument names. test_header.py says what each must record.
#include "scenarios.hpp"

#include <steptrace.hpp>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <string>
#include <thread>
#include <vector>

namespace {

using steptrace::Category;

void check(bool holds, const char* what) {
    if (holds) return;
    static_cast<void>(std::fprintf(stderr, "not true: %s\n", what));
    std::abort();
}

struct Tensor {
    char name[4];
};

/// As `llvm::StringRef` was before it converted to `std::string_view`.
struct Piece {
    const char* first;
    [[nodiscard]] const char* data() const { return first; }
    [[nodiscard]] static std::size_t size() { return 5; }
};

#define DEFINED_NAME \
    "de"             \
    "fined"

template <class T>
void name_with(const T& name) {
    STEPTRACE_REGION(name).field("size", sizeof name);
}

void names() {
    // Each has the type of a literal, and is none.
    Tensor tensor{"one"};
    for (const char* text : {"one\0", "four"}) {
        std::memcpy(tensor.name, text, sizeof tensor.name);
        const Tensor& constant = tensor;
        STEPTRACE_ACTIVITY(constant.name, constant.name);
        STEPTRACE_INSTANT("one" == std::string(text) ? "yes" : "nay");
    }
    STEPTRACE_INSTANT(DEFINED_NAME);
    STEPTRACE_INSTANT("a \"quoted\" \\ naïve");
    STEPTRACE_INSTANT(__func__);
    name_with(std::string_view("view of more", 4));
    name_with(std::string(40, 's'));
    name_with(Piece{"piece of more"});
    name_with(steptrace::Name("interned"));
    name_with("\xff!");
    name_with(static_cast<const char*>(nullptr));
}

enum class Layout : std::int8_t { Column = -2 };

void values() {
    struct {
        unsigned bits : 3;
    } const packed{5};
    const std::size_t sizes[] = {1, SIZE_MAX};
    STEPTRACE_INSTANT("numbers")
        .field("least", INT64_MIN)
        .field("most", UINT64_MAX)
        .field("narrow", std::int8_t{-7})
        .field("float", 1.5F)
        .field("enum", Layout::Column)
        .field("bits", packed.bits)
        .field("bool", false);
    STEPTRACE_INSTANT("texts")
        .field("temporary", std::string(30, 'a') + "b")
        .field("empty", std::string_view())
        .field("null", static_cast<const char*>(nullptr))
        .field("interned", steptrace::Name("name"));
    STEPTRACE_INSTANT("lists")
        .field("ints", std::vector<int>{-1, 2})
        .field("longs", std::array<long long, 2>{-3, 4})
        .field("sizes", sizes)
        .field("linked", std::list<short>{5, 6})
        .field("empty", std::vector<std::int64_t>());
    STEPTRACE_INSTANT("long list").field("items", std::vector<int>(1000, 1));
    STEPTRACE_INSTANT("optionals")
        .field("absent", std::optional<int>())
        .field("nothing", std::nullopt)
        .field("null", nullptr)
        .field("present", std::optional(std::vector<int>{7}));
    STEPTRACE_INSTANT("odd names").field("a,b", 1).field("", 2).field("last", 3);
    STEPTRACE_SENT("mixed", "a", "b").field("first", 1).bytes(2).field("second", 3).id(std::optional<int>());

    const auto later = STEPTRACE_BEGIN_REGION("later");
    for (const std::string name : {"x", "y"}) {
        later.field(name, std::vector<unsigned>{8});
    }
}

void times() {
    using namespace std::chrono_literals;
    const std::chrono::system_clock::time_point start(1'800'000'000s);
    STEPTRACE_DEVICE_WORK("system", "/device:GPU:0", start, start + 5ms);
    STEPTRACE_INSTANT("before");
    const auto now = std::chrono::steady_clock::now();
    STEPTRACE_INSTANT("steady").start(now - 1000s);
}

void choices() {
    for (const Category category : {Category::Forward, Category::Backward}) {
        for (const int level : {1, 2, 3}) {
            STEPTRACE_REGION("chosen", Category::Any).category(category).level(level);
        }
    }
    check(steptrace::enabled(Category::Forward, 2) && !steptrace::enabled(Category::Backward, 2), "the filter holds");
    STEPTRACE_STEP(1).trace(std::optional<int>(3));
    STEPTRACE_REGION("traced", Category::Backward, 3);
}

/// Prints how many arguments were evaluated.
void arguments() {
    int count = 0;
    const auto text = [&] { return ++count, std::string("text"); };
    const auto number = [&] { return ++count; };
    STEPTRACE_REGION(text(), Category::Input).field("a", number());
    STEPTRACE_STEP(number()).session(text());
    STEPTRACE_ACTIVITY(text(), text(), 2).label([&] { return text(); }());
    if (count >= 0)
        STEPTRACE_COUNTER(text(), number());
    else
        STEPTRACE_INSTANT("the macro took the else");
    std::printf("%d\n", count);
}

void guards() {
    std::vector<steptrace::Span> open;
    for (const char* name : {"first", "second", "third"}) {
        open.push_back(STEPTRACE_BEGIN_REGION(name));
    }
    open.erase(open.begin());
    STEPTRACE_INSTANT("first has ended");
    steptrace::Span& same = open[0];
    open[0] = std::move(same);
    STEPTRACE_INSTANT("second goes on");
    open[1].cancel();
    open[1].end();
    open[1].end();
    open[1].field("late", 1);
    check(open[0] && !open[1], "only an open guard is true");
    open.clear();

    auto step = STEPTRACE_BEGIN_STEP(5);
    check(steptrace::StepContext::current().id() == 5U, "the thread is in its step");
    step.detach();
    check(!steptrace::StepContext::current().id(), "the thread has left a detached step");
    std::thread([moved = std::move(step)] {
        auto entered = steptrace::StepContext::of_id(6).enter();
        STEPTRACE_INSTANT("by id");
        entered = moved.context().enter();
        STEPTRACE_INSTANT("moved");
    }).join();

    check(!steptrace::Op().is_enabled() && !steptrace::Op().begin(), "an empty op records nothing");
    const std::vector ops(2, steptrace::Op::builder(std::string("copied"), "Op").annotation().expensive(true).build());
    const auto cause = ops[1].begin();
    const auto effect = STEPTRACE_BEGIN_REGION("effect");
    effect.follows(cause.flow());
}

/// Threads and signal handlers are the first to reach their sites.
void races() {
    std::atomic<int> waiting{4};
    std::array<std::thread, 4> threads;
    for (std::thread& thread : threads) {
        thread = std::thread([&] {
            for (--waiting; waiting > 0;) {
                std::this_thread::yield();
            }
            for (int index = 0; index < 100; ++index) {
                STEPTRACE_REGION("raced").field("index", index);
            }
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    static_cast<void>(std::signal(SIGUSR1, [](int number) { STEPTRACE_REGION("handler").field("signal", number); }));
    static_cast<void>(std::raise(SIGUSR1));
}

void killed() {
    STEPTRACE_STEP(3);
    STEPTRACE_ACTIVITY("stuck", "Recv");
    static_cast<void>(std::raise(SIGKILL));
}

#ifdef __cpp_exceptions
struct Tidy {
    Tidy() = default;
    Tidy(const Tidy&) = delete;
    Tidy& operator=(const Tidy&) = delete;
    ~Tidy() {
        STEPTRACE_REGION("destructor");
        try {
            STEPTRACE_REGION("thrown in a destructor");
            throw std::exception();
        } catch (const std::exception&) {
        }
    }
};

void throw_through_guards() {
    STEPTRACE_STEP(1);
    STEPTRACE_TRANSFER("detached", "a", "b");
    STEPTRACE_REGION("unwound");
    const Tidy tidy;
    std::thread([] { STEPTRACE_REGION("other thread"); }).join();
    throw std::exception();
}

void exceptions() {
    STEPTRACE_REGION("catcher");
    try {
        throw_through_guards();
    } catch (const std::exception&) {
        STEPTRACE_REGION("handler");
    }
    // Each thread has its own count.
    std::thread([] {
        try {
            STEPTRACE_REGION("unwound on a thread");
            throw std::exception();
        } catch (const std::exception&) {
        }
    }).join();
}
#endif

} // namespace

int main(int count, char** words) {
    const std::pair<std::string_view, void (*)()> scenarios[] = {
        {"twin", twin},
        {"names", names},
        {"values", values},
        {"times", times},
        {"choices", choices},
        {"guards", guards},
        {"races", races},
        {"killed", killed},
        {"arguments", arguments},
#ifdef __cpp_exceptions
        {"exceptions", exceptions},
#endif
    };
    for (const auto& [name, run] : scenarios) {
        if (count == 2 && name == words[1]) {
            run();
            return 0;
        }
    }
    return 2;
}
