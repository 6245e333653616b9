"""A replay: bound calls that run in the same order again and again.

Once the calls have been set up, the back end records them. A recording costs less than its calls do one by one, and on
a CPU device it may be a single launch. The back end gets ready in the background, so no run waits for a recording.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primlib.planning.arguments import Memories
from primlib.planning.bound import BoundCall, enqueue_all
from primlib.planning.primitive import Primitive
from primlib.runtime import settings
from primlib.runtime.backend import Recorder, Recording
from primlib.runtime.stream import Stream


class _Section(NamedTuple):
    """Neighbouring calls, and their recording if they have one."""

    first: int
    calls: list[BoundCall]
    recording: Recording | None


class Replay:
    """Calls of one engine. One thread at a time may use it, and each run must follow the last on the device."""

    def __init__(self, calls: list[BoundCall]) -> None:
        self.calls = calls
        self._recorder = _recorder_of([call.primitive for call in calls])
        self._sections: list[_Section] | None = None
        self._changing: dict[int, set[str]] = {}  # by call, the arguments that have spoilt a recording by changing

    def rebind(self, memories: Mapping[int, Memories]) -> None:
        """Give other memories to the calls with these numbers. Later recordings expect those arguments to change."""
        are_expected = (arguments.keys() <= self._changing.get(number, set()) for number, arguments in memories.items())
        if self._sections is not None and not all(are_expected):
            self._sections = None
            for number, arguments in memories.items():
                self._changing.setdefault(number, set()).update(arguments)
        for number, arguments in memories.items():
            call = self.calls[number]
            call.rebind(arguments)
            if call.bound is None and self._is_recordable(number):
                self._sections = None
        for section in self._sections or ():
            if section.recording is not None:
                section.recording.follow_memories()

    def try_to_record(self) -> bool:
        """Record the calls if that needs no waiting. The result is whether they are recorded."""
        if self._sections is None and self._recorder is not None:
            recordable = [call.bound for number, call in enumerate(self.calls) if self._is_recordable(number)]
            if all(recordable) and self._recorder.is_ready(recordable):
                self._sections = self._record(self._recorder)
        return self._sections is not None

    def _is_recordable(self, number: int) -> bool:
        return self._recorder is not None and (self._recorder.follows_memories or number not in self._changing)

    def _record(self, recorder: Recorder) -> list[_Section]:
        changing = {self.calls[number].bound: names for number, names in self._changing.items()}
        sections = []
        first = 0
        for is_recordable, numbers in itertools.groupby(range(len(self.calls)), self._is_recordable):
            calls = [self.calls[number] for number in numbers]
            recording = recorder.record([call.bound for call in calls], changing) if is_recordable else None
            sections.append(_Section(first, calls, recording))
            first += len(calls)
        return sections

    def enqueue(self, stream: Stream) -> None:
        """Enqueue all the calls on a stream of their engine, without waiting."""
        if self._sections is None or stream.is_profiling:
            enqueue_all(stream, self.calls)
            return
        with stream.lock:
            for _, calls, recording in self._sections:
                if recording is None:
                    enqueue_all(stream, calls)
                else:
                    recording.enqueue(stream.queue)

    def run_as_one_launch(self, stream: Stream) -> bool:
        """Run the calls and wait, if they are recorded as one launch. After an interrupt, wait for the stream."""
        if self._sections is None or len(self._sections) != 1:
            return False
        recording = self._sections[0].recording
        if recording is None or not recording.is_one_launch or stream.is_profiling:
            return False
        with stream.lock:
            recording.run(stream.queue)
        return True

    @property
    def shared(self) -> list[range]:
        """For each launch that serves several calls, their numbers."""
        recorded = [(first, recording) for first, _, recording in self._sections or () if recording]
        spans = [range(first + span.start, first + span.stop) for first, each in recorded for span in each.shared]
        return [span for span in spans if len(span) > 1]


def prepare_recording(primitives: Sequence[Primitive]) -> None:
    """Wait for all that a replay of these primitives would get ready in the background."""
    if recorder := _recorder_of(primitives):
        recorder.prepare([primitive.executable for primitive in primitives])


def _recorder_of(primitives: Sequence[Primitive]) -> Recorder | None:
    return primitives[0].pd.engine.backend.recorder if primitives and settings.records_runs() else None
