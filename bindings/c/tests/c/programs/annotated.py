"""A program that knows only NVIDIA's `nvtx` package."""

import nvtx


def main() -> None:
    with nvtx.annotate("epoch", color="blue", domain="training", category="outer", payload=3):
        nvtx.annotate()(load)()
        nvtx.mark("naïve", payload=0.5)
    nvtx.end_range(nvtx.start_range("started", domain="training"))
    # The package registers each message. These are more than the recorder interns.
    for index in range(2000):
        nvtx.push_range(f"{index:01000}")
        nvtx.pop_range()


def load() -> None:
    pass


main()
