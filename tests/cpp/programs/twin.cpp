// Records every kind of event, as twin.c and tests/interop/fixtures/src/bin/twin.rs do.
#include "scenarios.hpp"

#include <steptrace.hpp>

#include <string>
#include <thread>

void twin() {
    using steptrace::Category;
    constexpr std::uint64_t start = 1'800'000'000'000'000'000;

    steptrace::set_thread_name("trainer");
    steptrace::set_thread_device("/device:CPU:1");
    const auto dense = steptrace::Op::builder("dense", "MatMul").inputs({"x", "^init"}).session("train").build();
    const auto relu =
        steptrace::Op::builder("relu", "Relu").input("dense").session("train").device("/device:CPU:2").level(2).build();

    auto step = STEPTRACE_BEGIN_STEP(7).session("train").field("batch", 64U);
    {
        const auto load = STEPTRACE_BEGIN_REGION("load", Category::Input)
                              .field("rows", -3)
                              .field("ratio", 0.5)
                              .field("is_hot", true)
                              .field("layout", "row")
                              .field("shape", {64, 10});
        STEPTRACE_REGION(std::string("reshard_2"), Category::Inner, 2);
        STEPTRACE_INSTANT(steptrace::Name("miss")).field("key", 42U);
        STEPTRACE_COUNTER("depth", 3);
        load.field("tokens", 512);
        load.fail("no rows");
    }
    { STEPTRACE_REGION("too fine", 3); }

    auto op = dense.begin();
    op.kernel_start();
    auto buffer = op.allocate("cpu", 2560);
    op.kernel_end();
    op.output(steptrace::Output(0, steptrace::DataType::F32, {64, 10})
                  .bytes(2560)
                  .allocator("cpu")
                  .allocation(4096, 9)
                  .alias_input(1));
    op.memory(steptrace::MemoryUse("cpu", 2560).peak(2000).live(1000).allocator_in_use(9000));
    op.memory_stats(16, 32);
    op = relu.begin_after(std::move(op));
    op = STEPTRACE_BEGIN_ACTIVITY(std::string("add"), "Add").after(op).label("add = Add(relu)").expensive(false);
    op.input("relu");
    op.end();
    buffer.release();

    {
        STEPTRACE_ANNOTATION("conv", "Conv2D").device("/device:GPU:0");
        STEPTRACE_LAUNCH("winograd", 17).device("/device:GPU:0").stream(3);
    }
    STEPTRACE_DEVICE_WORK("winograd", "/device:GPU:0", start, start + 40'000).stream(3).correlation(17);

    STEPTRACE_SENT("gradient", "/task:1", "/task:0").bytes(4096).id(1);
    { STEPTRACE_SENDING("weights", "/task:0", "/task:1").bytes(128); }
    { STEPTRACE_COLLECTIVE("AllReduce", "dp", 12).size(4).rank(2).bytes(4096); }
    auto transfer = STEPTRACE_BEGIN_TRANSFER("gradient", "/task:1", "/task:0").id(1).method("Pull").details("rdma");
    auto wait = STEPTRACE_BEGIN_REGION("wait", Category::Wait);
    wait.detach();

    const steptrace::Flow flow = STEPTRACE_SCHEDULE("prefetch");
    std::thread([&, context = step.context()] {
        steptrace::set_thread_name("worker");
        transfer.bytes(4096);
        transfer.end();
        wait.end();
        STEPTRACE_INSTANT("by context").step(context);
        const auto in_step = context.enter();
        STEPTRACE_REGION("prefetch", Category::RunClosure).follows(flow);
    }).join();
    step.field("loss", 0.25);
    step.end();

    STEPTRACE_STEP(8).trace(0);
    STEPTRACE_INSTANT("left out");
}
