"""Works out steps and evaluations from the phases that PyTorch lets us see.

A step ends with the optimizer, and the next begins at that instant, so that steps add up to the
run. Until a step has done some training, it is only a guess: a checkpoint or an evaluation moves
its start, and the spans so far are held, because an evaluation swallows them.

A batch is an evaluation if the model that was being trained ran in eval mode without gradients,
or if the next batch is fetched and no backward pass has followed.
"""

from __future__ import annotations

from typing import Any

from ._recorder import Recorder
from ._span import BACKWARD, CHECKPOINT, DATA_LOAD, EVALUATE, FORWARD, OPTIMIZER, STARTUP, STEP, Span
from ._state import COLLECTIVES, ITERATION

# More spans than any batch has before its backward pass: a process that only infers never decides.
_MAX_HELD = 4096
# A job has a few models and optimizers. One that makes them without end must not grow our sets.
_MAX_REMEMBERED = 4096


class Steps:
    """Each begin method returns the span for its end method, or None if the call is not timed."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.reset()

    def reset(self) -> None:
        self.finished = 0
        # The job has its own step spans, which set the number.
        self.job_counts = False
        self._step: Span | None = None
        self._evaluation: Span | None = None
        self._training = False
        self._has_trained = False
        self._loaded = False
        self._inferred_at = 0
        self._trained_modules: set[int] = set()
        self._evaluating_forward = False

        self.optimizer_depth = 0
        self._optimizer_span: Span | None = None
        self._optimizer_id = 0
        # The optimizer that stepped last, while nothing else has happened since.
        self._just_stepped = 0
        # Optimizers that another follows at once, and which so do not end the step.
        self._followed: set[int] = set()
        self._end_due = False

    def number_from(self, iteration: int) -> None:
        """Number the first step, as when a job resumes. Later calls are not resumptions."""
        if not self.finished and not self.job_counts:
            self.set_iteration(iteration)

    def set_iteration(self, iteration: int) -> None:
        self.recorder.iteration = self.recorder.state.words[ITERATION] = iteration

    def begin_startup(self) -> None:
        """Until its first phase, a rank of a group that stalls is said to be starting. No span is sent for that."""
        if self._step is None and self.recorder.root is None and self.recorder.is_mine():
            startup = self.recorder.new_root(STARTUP, self.recorder.now())
            startup.hidden = True
            self.recorder.set_root(startup)

    def leave_counting_to_job(self) -> None:
        self.job_counts = True
        if self._step:
            self._step.hidden = True

    def end_job_step(self, now: int) -> None:
        """The job's own step is over. Until its next, a stall is put down to that one."""
        recorder = self.recorder
        self.finished += 1
        self.set_iteration(recorder.iteration + 1)
        recorder.set_root(recorder.new_root(STEP, now))
        recorder.release()
        recorder.device.collect()

    def is_outermost(self) -> bool:
        """Whether a phase that begins now is the step's own. An optimizer's closure has such phases."""
        stack = self.recorder.stack
        return (not stack or stack[-1] is self._optimizer_span) and self.recorder.is_mine()

    def begin_load(self, *_: object) -> Span | None:
        if not self.is_outermost():
            return None
        self._before_phase()
        if self._loaded and self._inferred_at and not self._training:
            self._extend_evaluation(self._inferred_at)
        self._loaded = True
        return self.recorder.open(DATA_LOAD)

    def begin_forward(self, module: Any, with_gradients: bool) -> Span | None:
        if not self.is_outermost():
            return None
        self._before_phase()
        trained = self._trained_modules
        self._evaluating_forward = False
        if with_gradients and module.training and (id(module) in trained or module._modules or module._parameters):
            if len(trained) < _MAX_REMEMBERED:
                trained.add(id(module))
            self._train()
        elif not with_gradients and not self._training:
            self._evaluating_forward = bool(self._evaluation) or (id(module) in trained and not module.training)
        return self.recorder.open(FORWARD)

    def end_forward(self, span: Span) -> None:
        recorder = self.recorder
        recorder.close(span)
        if self._training or self._step is None:
            return
        if self._evaluating_forward or len(recorder.held or ()) > _MAX_HELD:
            self._extend_evaluation(span.end)
        else:
            self._inferred_at = span.end

    def begin_backward(self) -> Span | None:
        if not self.is_outermost():
            return None
        self._before_phase()
        self._train()
        return self.recorder.open(BACKWARD)

    def end_backward(self, span: Span) -> None:
        self.recorder.close(span)
        if self.optimizer_depth:
            self._optimizer_span = self.recorder.open(OPTIMIZER)
        elif self._end_due:
            self._end_step()

    def begin_optimizer(self, optimizer: object) -> None:
        recorder = self.recorder
        self.optimizer_depth += 1
        if self.optimizer_depth > 1:
            return
        self._optimizer_id = id(optimizer)
        if recorder.stack:
            return
        if self._just_stepped not in (0, id(optimizer)):
            if len(self._followed) < _MAX_REMEMBERED:
                self._followed.add(self._just_stepped)
        elif self._end_due:
            self._end_step()
        self._optimizer_span = recorder.open(OPTIMIZER)

    def end_optimizer(self, skipped: bool = False) -> None:
        if self.optimizer_depth != 1:
            self.optimizer_depth = max(self.optimizer_depth - 1, 0)
            return
        self.abandon_optimizer()
        stack, step = self.recorder.stack, self._step
        if stack:
            # Optimizers that gradient hooks run end the step together, once backward is over.
            self._end_due = self._end_due or stack[0].name == BACKWARD
            return
        # Loading a distributed checkpoint steps the optimizer before any training, to create its state.
        if step is None or not self._has_trained:
            return
        # The first time that a second optimizer follows, its step has been ended already.
        late = self._just_stepped not in (0, self._optimizer_id) and not self._end_due
        self._just_stepped = self._optimizer_id
        if late:
            return
        self._train()
        step.skipped = step.skipped or skipped
        self._end_due = True
        if self._optimizer_id not in self._followed:
            self._end_step()

    def abandon_optimizer(self) -> None:
        """Leave the optimizer without ending the step, as after an exception in it."""
        self.optimizer_depth = 0
        self._pause_optimizer()

    def begin_checkpoint(self) -> Span | None:
        recorder = self.recorder
        if recorder.stack or not recorder.is_mine():
            return None
        if self._end_due:
            self._end_step()
        if not self._training:
            self._leave_steps()
        return recorder.open(CHECKPOINT, on_device=False)

    def end_checkpoint(self, span: Span) -> None:
        self.recorder.close(span)
        if self._step is None and self._has_trained:
            self._begin_step(span.end)

    def bound_held(self) -> None:
        """Keep a job that only runs collectives from piling up spans."""
        if len(self.recorder.held or ()) > 2 * _MAX_HELD:
            self.recorder.release()

    def end_process(self) -> None:
        if self._end_due:
            self._end_step()
        if not self._training:
            self._leave_steps()
        self.recorder.release()
        self.recorder.device.drain()

    def _before_phase(self) -> None:
        self._just_stepped = 0
        if self._optimizer_span:
            self._pause_optimizer()
        if self._end_due:
            self._end_step()
        elif self._step is None:
            self._begin_step(self.recorder.now())

    def _pause_optimizer(self) -> None:
        span, self._optimizer_span = self._optimizer_span, None
        if span:
            self.recorder.close(span)

    def _train(self) -> None:
        if not self._training:
            self._training = self._has_trained = True
            self._end_evaluation()
            self._show_step()
            self.recorder.release()

    def _begin_step(self, start: int) -> None:
        recorder = self.recorder
        self._step = step = recorder.new_root(STEP, start)
        self._training = self._loaded = False
        self._inferred_at = 0
        recorder.held = []
        if recorder.device.on and not step.hidden:
            recorder.device.begin(step, None)
            recorder.device.collect()
        if self._evaluation is None:
            self._show_step()

    def _show_step(self) -> None:
        # Not before the first training, or a server that only infers would seem stuck in step 0.
        if self._step and not self.job_counts:
            self.recorder.set_root(self._step if self._has_trained else None)
            if self.recorder.held:
                self._adopt(self._step)

    def _adopt(self, step: Span) -> None:
        """Give the step the held spans that began before it was known to be one."""
        held = self.recorder.held or []
        ids = {span.id for span in (*held, *self.recorder.job_spans)}
        for span in held:
            if span.trace != step.trace and span.parent not in ids:
                span.parent = step.id
            if not self.recorder.job_spans:
                span.trace = step.trace

    def _end_step(self) -> None:
        recorder, step = self.recorder, self._step
        self._end_due = False
        now = recorder.now()
        if step and not self.job_counts:
            step.end, step.iteration = now, recorder.iteration
            if step.first_event is not None:
                recorder.device.end(step)
            recorder.finish(step)
            self.set_iteration(recorder.iteration + 1)
        self.finished += 1
        if recorder.count_collectives:
            recorder.state.words[COLLECTIVES] = recorder.count_collectives()
        self._begin_step(now)

    def _leave_steps(self) -> None:
        """Drop the step that had only been guessed at. Its spans are in no step."""
        recorder = self.recorder
        if self._loaded and self._inferred_at:
            self._extend_evaluation(self._inferred_at)
        root = recorder.root
        self._end_evaluation()
        for span in recorder.held or ():
            if root and span.parent == root.id:
                span.parent = 0
        recorder.release()
        if not self.job_counts:
            recorder.set_root(None)
        self._step = None

    def _extend_evaluation(self, end: int) -> None:
        recorder = self.recorder
        if self.job_counts:
            # The job's own spans say what is a step, so these are outside one, and can stay as they are.
            recorder.release()
            self._begin_step(end)
            return
        if self._evaluation is None:
            start = min((span.start for span in recorder.held or ()), default=end)
            self._evaluation = recorder.new_root(EVALUATE, start)
            recorder.set_root(self._evaluation if self._has_trained else None)
        self._evaluation.end = end
        self._begin_step(end)

    def _end_evaluation(self) -> None:
        evaluation, self._evaluation = self._evaluation, None
        if evaluation and not evaluation.hidden:
            self.recorder.queue.append(evaluation)
