"""The LLVM code that is the same for every model: polling, the loop over a batch, and sharing a layer.

Python and the native code share two records of 64-bit words, a `Frame` and a `Job`.
"""

import ctypes
import platform

STOPPED = -1  # the status after a poll that did not say to go on

# The counter has 2 to 4 GHz on x86, and 24 MHz to 1 GHz on AArch64.
_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
_TICKS_BETWEEN_POLLS = 2**21 if _IS_ARM else 2**26
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_PAUSE = "call void @llvm.x86.sse2.pause()" * _IS_X86  # which lends a waiting thread's core to its sibling


def _words(*names: str) -> list[tuple[str, type]]:
    return [(name, ctypes.c_int64) for name in names]


class Frame(ctypes.Structure):
    """One engine's memory, and how its code and its Python side talk."""

    _fields_ = _words(
        "scratch",
        "state",
        "constants",
        "poll",  # void (), which sets `go_on` unless the run must end
        "polled_at",
        "go_on",
        "fresh",  # set as each inference starts
        "sample",  # the one in hand, in a batch
        "samples_done",
        "spread",  # the function of that name in TEAM, if the model has layers to share
        "is_open",  # helpers stay while it is set
        "task",  # void (arguments, int64 share)
        "arguments",
        "unclaimed",  # shares of the task
        "unfinished",
    )


class Job(ctypes.Structure):
    """A batch. Threads share it, and each takes `chunk` samples at a time by advancing `next`."""

    _fields_ = _words(
        "next", "count", "chunk", "invoke", "memmove", "inputs", "input_count", "outputs", "output_count"
    )


class Transfer(ctypes.Structure):
    """`Job.inputs` and `Job.outputs` are arrays of these."""

    _fields_ = _words("first_sample", "stride", "scratch_offset", "size")


def _fields(record: type[ctypes.Structure], pointer: str) -> str:
    """Instructions that give each field's address the name `%at.FIELD`."""
    return "\n".join(
        f"%at.{name} = getelementptr i64, ptr {pointer}, i64 {index}"
        for index, (name, *_) in enumerate(record._fields_)
    )


ENTRY = f"""{_fields(Frame, "%frame")}
%scratch = load ptr, ptr %at.scratch
%state = load ptr, ptr %at.state
%constants = load ptr, ptr %at.constants
store i64 1, ptr %at.fresh"""

CLOCK = "declare i64 @llvm.readcyclecounter()"

GO_ON = f"""
define internal i1 @driver.go_on(ptr %frame) noinline nounwind {{
{_fields(Frame, "%frame")}
  %now = call i64 @llvm.readcyclecounter()
  %before = load i64, ptr %at.polled_at
  %since = sub i64 %now, %before
  %due = icmp ugt i64 %since, {_TICKS_BETWEEN_POLLS}
  br i1 %due, label %ask, label %carry_on
carry_on:
  ret i1 true
ask:
  store i64 %now, ptr %at.polled_at
  store i64 0, ptr %at.go_on
  %poll = load ptr, ptr %at.poll
  call void %poll()
  %answer = load i64, ptr %at.go_on
  %yes = icmp ne i64 %answer, 0
  ret i1 %yes
}}
"""

# A module of its own, with `int32 batch(Frame *, Job *)`.
BATCH = f"""
{CLOCK}
{GO_ON}
define internal void @driver.move(
    ptr %memmove, ptr %transfers, i64 %count, ptr %scratch, i64 %sample, i1 %inwards
) noinline nounwind optsize {{
start:
  br label %test
test:
  %index = phi i64 [0, %start], [%following, %move]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %move, label %done
move:
  %transfer = getelementptr [{ctypes.sizeof(Transfer)} x i8], ptr %transfers, i64 %index
{_fields(Transfer, "%transfer")}
  %first = load ptr, ptr %at.first_sample
  %stride = load i64, ptr %at.stride
  %skipped = mul i64 %stride, %sample
  %outside = getelementptr i8, ptr %first, i64 %skipped
  %offset = load i64, ptr %at.scratch_offset
  %inside = getelementptr i8, ptr %scratch, i64 %offset
  %to = select i1 %inwards, ptr %inside, ptr %outside
  %from = select i1 %inwards, ptr %outside, ptr %inside
  %size = load i64, ptr %at.size
  call ptr %memmove(ptr %to, ptr %from, i64 %size)
  %following = add i64 %index, 1
  br label %test
done:
  ret void
}}

define i32 @batch(ptr %frame, ptr %job) nounwind optsize {{
{_fields(Frame, "%frame")}
{_fields(Job, "%job")}
  %scratch = load ptr, ptr %at.scratch
  %count = load i64, ptr %at.count
  %chunk = load i64, ptr %at.chunk
  %invoke = load ptr, ptr %at.invoke
  %memmove = load ptr, ptr %at.memmove
  %inputs = load ptr, ptr %at.inputs
  %input_count = load i64, ptr %at.input_count
  %outputs = load ptr, ptr %at.outputs
  %output_count = load i64, ptr %at.output_count
  br label %claim
claim:
  %first = atomicrmw add ptr %at.next, i64 %chunk monotonic
  %end = add i64 %first, %chunk
  br label %test
test:
  %sample = phi i64 [%first, %claim], [%following, %store]
  %more = icmp slt i64 %sample, %count
  br i1 %more, label %poll, label %done
poll:
  store i64 %sample, ptr %at.sample
  %go_on = call i1 @driver.go_on(ptr %frame)
  br i1 %go_on, label %run, label %fail
run:
  call void @driver.move(ptr %memmove, ptr %inputs, i64 %input_count, ptr %scratch, i64 %sample, i1 true)
  %status = call i32 %invoke(ptr %frame)
  %ran = icmp eq i32 %status, 0
  br i1 %ran, label %store, label %fail
store:
  call void @driver.move(ptr %memmove, ptr %outputs, i64 %output_count, ptr %scratch, i64 %sample, i1 false)
  %done_before = load i64, ptr %at.samples_done
  %done_now = add i64 %done_before, 1
  store i64 %done_now, ptr %at.samples_done
  %following = add i64 %sample, 1
  %mine = icmp slt i64 %following, %end
  br i1 %mine, label %test, label %claim
fail:
  %failure = phi i32 [{STOPPED}, %poll], [%status, %run]
  store atomic i64 %count, ptr %at.next monotonic, align 8 ; no thread takes another chunk
  ret i32 %failure
done:
  ret i32 0
}}
"""


def share_of(kernel: str, count: int) -> str:
    """A task that calls a kernel with `count` pointers, and the share to do."""
    loads = "".join(
        f"  %at{n} = getelementptr ptr, ptr %arguments, i64 {n}\n  %p{n} = load ptr, ptr %at{n}\n"
        for n in range(count)
    )
    pointers = "".join(f"ptr %p{n}, " for n in range(count))
    return f"""
define internal void @{kernel}.share(ptr %arguments, i64 %share) nounwind {{
{loads}  call void @{kernel}({pointers}i64 %share)
  ret void
}}
"""


# A module of its own. The thread that runs the model takes shares too, so it needs no helper to turn up.
TEAM = f"""
declare void @llvm.x86.sse2.pause()

define internal void @driver.take_shares(ptr %frame) noinline nounwind {{
{_fields(Frame, "%frame")}
  br label %look
look:
  %left = load atomic i64, ptr %at.unclaimed monotonic, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %done
claim:
  %share = sub i64 %left, 1
  %exchange = cmpxchg ptr %at.unclaimed, i64 %left, i64 %share acquire monotonic
  %mine = extractvalue {{i64, i1}} %exchange, 1
  br i1 %mine, label %run, label %look
run:
  %task = load ptr, ptr %at.task
  %arguments = load ptr, ptr %at.arguments
  call void %task(ptr %arguments, i64 %share)
  %before = atomicrmw sub ptr %at.unfinished, i64 1 release
  br label %look
done:
  ret void
}}

define void @spread(ptr %frame, ptr %task, ptr %arguments, i64 %shares) nounwind {{
{_fields(Frame, "%frame")}
  store ptr %task, ptr %at.task
  store ptr %arguments, ptr %at.arguments
  store atomic i64 %shares, ptr %at.unfinished monotonic, align 8
  store atomic i64 %shares, ptr %at.unclaimed release, align 8
  call void @driver.take_shares(ptr %frame)
  br label %wait
wait:
  {_PAUSE}
  %left = load atomic i64, ptr %at.unfinished acquire, align 8
  %busy = icmp ne i64 %left, 0
  br i1 %busy, label %wait, label %done
done:
  ret void
}}

define i32 @help(ptr %frame) nounwind {{
{_fields(Frame, "%frame")}
  br label %work
work:
  call void @driver.take_shares(ptr %frame)
  {_PAUSE}
  %open = load atomic i64, ptr %at.is_open monotonic, align 8
  %stays = icmp ne i64 %open, 0
  br i1 %stays, label %work, label %done
done:
  ret i32 0
}}
"""
