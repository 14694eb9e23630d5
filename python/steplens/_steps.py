"""Works out steps and evaluations from the phases that PyTorch lets us see.

A step ends with the optimizer, and the next begins at that instant, so that steps add up to the
run. Until a step has done some training it is tentative: a save or an evaluation moves its start.
Its spans are held back meanwhile, because they are dropped if they turn out to be an evaluation's.

A batch is an evaluation if the model that was being trained ran in eval mode without gradients,
or if the next batch is fetched and no backward pass has followed. A framework's adapter may give its ends.
_generation.py says when such passes are an RL loop's generation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ._breaks import Breaks
from ._features import raised
from ._generation import Generation
from ._loaders import Loaders
from ._recorder import Recorder
from ._span import (
    BACKWARD,
    DATA_LOAD,
    EPOCH,
    EVALUATE,
    FORWARD,
    GRAPH_REPLAY,
    LOG_PROBS,
    OPTIMIZER,
    STARTUP,
    STEP,
    WAITING_FOR_A_CALL,
    WEIGHT_SYNC,
    WORK,
    Span,
)
from ._stacks import METRICS
from ._state import BETWEEN_STEPS, COLLECTIVES, ITERATION, PROGRESS
from ._step_signals import EPOCH_START, StepSignals

# No batch has this many spans before its backward pass. A process that only infers would hold its spans for ever.
_MAX_HELD = 4096
# A job has a few models and optimizers. One that makes them without end must not grow our sets.
_MAX_REMEMBERED = 4096


@functools.lru_cache(maxsize=256)
def _is_metric(kind: type) -> bool:
    return any(base.__module__.startswith(METRICS) for base in kind.__mro__)


class Steps:
    """Each begin method returns the span for its end method, or None if the call is not timed."""

    def __init__(self, torch: Any, recorder: Recorder, after_step: Callable[[], None], age: int) -> None:
        """after_step is called once each step has ended. age is the nanoseconds since the job began."""
        self._torch = torch
        self.recorder = recorder
        self._after_step = after_step
        self.reset(age)

    def reset(self, age: int = 0) -> None:
        self.signals = StepSignals(self._torch, self.recorder)
        self.breaks = Breaks(self.recorder, self.recorder.now() - age)
        self.generation = Generation(self._torch, self.recorder, self.breaks, self.signals)
        self.loaders = Loaders()
        self.finished = 0
        # The last finished step, and the number and the end of the first.
        self.last: Span | None = None
        self.first_number = self.first_end = 0
        # The framework whose numbers the steps have, and what is added to those.
        self._numbered_by = ""
        self._number_offset = 0
        # Whether the job has step spans of its own, which then give the steps and their numbers.
        self.job_has_steps = False
        # The step in progress, which may be tentative, and an evaluation that later batches may still extend.
        self._step: Span | None = None
        self._evaluation: Span | None = None
        # Whether the step in progress has trained, and whether any has.
        self._training = False
        self.has_trained = False
        # Whether a DataLoader has fetched in this step, and whether a block called "data" has.
        self._loaded = False
        self._had_data_block = False
        # When the last forward pass of a tentative step ended, or 0.
        self._inferred_at = 0
        self._trained_modules: set[int] = set()
        # The outermost modules that the second step trains. The hook lets go of them after that step.
        self.models: dict[int, Any] = {}
        self._evaluating_forward = False
        self._awaits_backward = self._has_modules = False
        # Set by skip_forward_until.
        self._skipped_until: object = None
        # An evaluation whose ends a framework gives, and the root that it took the place of.
        self._given_evaluation: Span | None = None
        self._root_before: Span | None = None

        # The last sync of weights, and when an actor's last method returned.
        self._sync: Span | None = None
        self._returned_at = 0
        # Set in an actor's method whose passes only score, and in any method of an actor that has never trained.
        self._scoring = self._serving = False

        # Optimizers may call each other. Only the outermost has a span.
        self.optimizer_depth = 0
        self._in_closure = False
        self._optimizer_span: Span | None = None
        self._optimizer_id = 0
        # The optimizer that stepped last, while nothing else has happened since.
        self._just_stepped = 0
        # Optimizers that do not end the step, because another has been seen to follow them at once.
        self._followed: set[int] = set()
        # Whether the step has had its update, and ends before the next phase at the latest.
        self._end_due = False
        self.trained_passes = 0

    def number_from(self, iteration: int) -> None:
        """Number the first step, as when a job resumes. It does nothing once a step has finished."""
        if not self.finished and not self.job_has_steps and not self._numbered_by:
            self.set_iteration(iteration)

    def take_number(self, framework: str, number: int, first: int) -> None:
        """Give the step in progress a framework's number. first is the number with which its trainings begin.

        Only the first framework to call this counts, which is the outermost.
        """
        if self.job_has_steps or self._numbered_by not in ("", framework) or not self.recorder.should_record():
            return
        self._numbered_by = framework
        # A second training in one process goes on counting, or it would be taken for a restart of the first.
        if number == first and self.last:
            self._number_offset = self.last.iteration + 1 - first
            self._add_later_startup()
        self.set_iteration(number + self._number_offset)

    def _add_later_startup(self) -> None:
        """The step in progress begins with its first phase. The time before that was spent on starting a training."""
        step, recorder = self._step, self.recorder
        if step and not self._training:
            phases = [span for span in recorder.held or () if span.name in (DATA_LOAD, EPOCH)]
            end = min((span.start for span in phases), default=recorder.now())
            self.breaks.add_startup(step.start, end)
            step.start = end
            self._make_step_root()

    def set_iteration(self, iteration: int) -> None:
        self.recorder.iteration = self.recorder.state.words[ITERATION] = iteration

    def begin_startup(self) -> None:
        """Have a stall before the first phase reported as one in the start-up. The span for that is not sent."""
        if self._step is None and self.recorder.root is None and self.recorder.should_record():
            startup = self.recorder.new_root(STARTUP, self.recorder.now())
            startup.hidden = True
            self.recorder.set_root(startup)

    def use_job_steps(self) -> None:
        self.job_has_steps = True
        if self._step:
            self._step.hidden = True

    def end_job_step(self, step: Span, now: int) -> None:
        """The job's own step is over. Until its next, a stall is put down to that one."""
        recorder = self.recorder
        self.generation.flush()
        recorder.detach_open_blocks()
        # The job's span is never changed, so the step's signals go on one of the hook's within it.
        carrier = Span(WORK, now, step.trace, recorder.new_root(WORK, now).id, step.id, recorder.iteration)
        carrier.end = now
        if recorder.device.on:
            recorder.device.begin(carrier, None)
            recorder.device.end(carrier)
        self.signals.finish(carrier)
        recorder.finish(carrier)
        step.end = now
        step.iteration = recorder.iteration
        self.has_trained = True
        self._count_step(step)
        recorder.set_root(recorder.new_root(STEP, now))
        recorder.release()
        recorder.device.collect()

    def awaits_backward(self) -> bool:
        """Whether what runs now may be part of the forward pass. Without modules, nothing says where that is."""
        return self._awaits_backward or not self._has_modules

    def is_between(self) -> bool:
        """Whether nothing has been trained on since the last step."""
        return bool(self.recorder.state.words[BETWEEN_STEPS]) or (self._end_due and not self._awaits_backward)

    def is_outermost(self) -> bool:
        """Whether a phase that begins now is the step's own. An optimizer's closure has such phases."""
        stack = self.recorder.stack
        return (not stack or stack[-1] is self._optimizer_span) and self.recorder.should_record()

    def begin_load(self) -> Span | None:
        span = self._begin_loading(DATA_LOAD)
        self._loaded = self._loaded or (span is not None and not self._given_evaluation)
        return span

    def begin_epoch(self, *_: object) -> Span | None:
        """A loader makes its iterator. Before any training, that is start-up."""
        return self._begin_loading(EPOCH) if self.has_trained else None

    def _begin_loading(self, name: str) -> Span | None:
        if not self.is_outermost():
            return None
        if not self._given_evaluation:
            self._before_phase()
            self.generation.note_fetch()
            if self._loaded and self._inferred_at and not self._training:
                self._extend_evaluation(self._inferred_at)
        return self.recorder.open(name)

    def note_epoch_start(self, span: Span) -> None:
        if not self._given_evaluation:
            self.signals.add(EPOCH_START, (span.end - span.start) / 1e9)

    def skip_forward_until(self, module: object) -> None:
        """Take no call of a module for a forward pass, up to and including that of this one. None ends that early.

        It is for a framework that runs a whole step within the forward method of some wrappers.
        """
        self._skipped_until = module

    def begin_forward(self, module: Any, with_gradients: bool, args: Any = (), kwargs: Any = ()) -> Span | None:
        if not self.is_outermost() or _is_metric(module.__class__):
            return None
        if self._skipped_until is not None:
            if module is self._skipped_until:
                self._skipped_until = None
            return None
        if self._given_evaluation:
            return self.recorder.open(FORWARD)
        if not with_gradients:
            return self._begin_inference(module, args, kwargs)
        self.generation.note_gradients(module, args, kwargs)
        self._before_phase()
        trained = self._trained_modules
        self._evaluating_forward = False
        if module.training and (id(module) in trained or module._modules or module._parameters):
            # A job often evaluates the model within DDP's or the compiler's wrapper.
            inner = module
            while inner is not None and id(inner) not in trained and len(trained) < _MAX_REMEMBERED:
                trained.add(id(inner))
                inner = inner._modules.get("module", inner._modules.get("_orig_mod"))
            self._note_training()
        # A model may be trained in eval mode, and Lightning leaves DDP's wrapper in it.
        if module._modules or module._parameters:
            self._awaits_backward = self._has_modules = True
            self.recorder.state.words[BETWEEN_STEPS] = 0
            self.signals.note_batch(module, args, kwargs)
            if self.finished == 1 and len(self.models) < _MAX_REMEMBERED:
                self.models[id(module)] = module
        return self.recorder.open(FORWARD)

    def _begin_inference(self, module: Any, args: Any, kwargs: Any) -> Span | None:
        generation = self.generation
        is_trained = id(module) in self._trained_modules
        may_evaluate = not module.training and (is_trained or not self.has_trained) and not self._scoring
        serves = self._serving and not self._scoring
        extends = generation.note_pass(module, args, kwargs, self.finished, may_evaluate, serves)
        samples = self.has_trained and not self._training and generation.is_sample()
        if extends and not samples:
            return generation.extend_span()
        self._before_phase()
        self._evaluating_forward = not (self._training or generation.is_expected()) and (
            bool(self._evaluation) or (may_evaluate and is_trained) or samples
        )
        if self._scoring or self._evaluating_forward:
            return self.recorder.open(LOG_PROBS if self._scoring else FORWARD)
        return generation.begin(may_evaluate)

    def end_forward(self, span: Span) -> None:
        recorder = self.recorder
        if self.generation.end(span):
            self._inferred_at = 0
            # Generation is part of its step, so it must not become part of an evaluation.
            if self.has_trained and self.generation.is_expected():
                self._note_training()
            elif not self.has_trained and recorder.held:
                # A process that only generates must not keep its spans until it ends.
                recorder.release()
                recorder.held = []
            return
        if self._training or self._step is None or self._given_evaluation:
            return
        if self._evaluating_forward or len(recorder.held or ()) > _MAX_HELD:
            self._extend_evaluation(span.end)
        else:
            self._inferred_at = span.end

    def begin_backward(self) -> Span | None:
        if not self.is_outermost():
            return None
        if not self._given_evaluation:
            self._before_phase()
            self._note_training()
            self._awaits_backward = False
            self.loaders.note_backward()
        return self.recorder.open(BACKWARD)

    def end_backward(self, span: Span) -> None:
        self.recorder.close(span)
        if self.optimizer_depth and not self._in_closure:
            self._optimizer_span = self.recorder.open(OPTIMIZER)
        elif self._end_due and not self.optimizer_depth:
            self._end_step()

    def begin_rl_part(self, name: str, trains: bool = False) -> Span | None:
        """Open a part of an RL step whose ends a framework gives. trains says that only a step has such a part."""
        if not self.recorder.should_record():
            return None
        if not self.recorder.stack and not self._given_evaluation:
            self._before_phase()
            if trains:
                self._note_training()
        span = self.recorder.open(name)
        if name == WEIGHT_SYNC:
            self._sync = span
        return span

    def last_weight_sync_end(self) -> int:
        return self._sync.end if self._sync else 0

    def begin_given_step(self, framework: str, number: object) -> None:
        """Begin a step of a driver, which has other processes train."""
        if self.recorder.should_record() and not self.job_has_steps:
            if isinstance(number, int):
                self.take_number(framework, number, first=1)
            self._before_phase()
            self._note_training()

    def end_given_step(self) -> None:
        if self._training and self.recorder.should_record() and raised() is None:
            self._end_step()

    def begin_actor_call(self, scores: bool) -> None:
        """An actor's method begins. If nothing has happened since the last returned, the actor waited meanwhile."""
        recorder, since = self.recorder, self._returned_at
        self._scoring = scores
        self._serving = not self.has_trained
        self._returned_at = 0
        if since and recorder.state.words[PROGRESS] <= since and self._step and not recorder.stack:
            wait = recorder.child(WAITING_FOR_A_CALL, max(since, self._step.start))
            wait.end = recorder.now()
            self.breaks.note_phase(wait)
            recorder.finish(wait)

    def end_actor_call(self) -> None:
        self.generation.flush()
        self.generation.note_training()
        self._scoring = self._serving = False
        if self._end_due and not self.recorder.stack:
            self._end_step()
        if self.has_trained:
            self._returned_at = self.recorder.now()
        elif not self.recorder.stack:
            # An actor that does not train needs no spans beside that of the method.
            self.recorder.held = None
            self._step = None
            self.signals.reset()

    def begin_replay(self) -> Span | None:
        """A CUDA graph that holds an update is replayed."""
        if self.recorder.stack or not self.recorder.should_record():
            return None
        self._before_phase()
        self._note_training()
        return self.recorder.open(GRAPH_REPLAY)

    def end_replay(self, span: Span) -> None:
        self.recorder.close(span)
        self._end_step()

    def begin_closure(self, *_: object, **__: object) -> bool | None:
        """Leave the optimizer's span for the whole of its closure, and not only for the passes in it."""
        if not self.optimizer_depth or not self.recorder.should_record():
            return None
        if self._optimizer_span:
            self._optimizer_span.hidden = True
        self._pause_optimizer()
        self._in_closure = True
        return True

    def end_closure(self, _: bool) -> None:
        self._in_closure = False
        if self.optimizer_depth and not self.recorder.stack:
            self._optimizer_span = self.recorder.open(OPTIMIZER)

    def begin_optimizer(self, optimizer: object) -> None:
        recorder = self.recorder
        self.optimizer_depth += 1
        self.signals.note_optimizer(optimizer)
        if self.optimizer_depth > 1:
            return
        self._optimizer_id = id(optimizer)
        if recorder.stack:
            return
        self.generation.flush()
        self.breaks.end_all()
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
        if step is None or not self.has_trained or self._given_evaluation:
            return
        # The first time that a second optimizer follows, its step has been ended already.
        late = self._just_stepped not in (0, self._optimizer_id) and not self._end_due
        self._just_stepped = self._optimizer_id
        if late:
            return
        self._note_training()
        step.skipped = step.skipped or skipped
        self._end_due = True
        self._end_step_if_due()

    def _end_step_if_due(self) -> None:
        """A block that holds the optimizer is part of its step, which ends with the block or the next phase."""
        step, blocks = self._step, self.recorder.job_spans
        if not step or not self._end_due or self._optimizer_id in self._followed:
            return
        if not (blocks and any(span.is_block and span.start >= step.start for span in blocks)):
            self._end_step()

    def after_block(self) -> None:
        if self._just_stepped and not self.recorder.stack:
            self._end_step_if_due()

    def after_break_block(self, span: Span) -> None:
        """Begin the next step after the job's own block for a save or the like, which may outlast the hook's span."""
        if self._step and not self._training and self._step.start > span.start and not self.recorder.stack:
            self.recorder.release()
            self._begin_step(span.end)

    def note_data_block(self) -> None:
        self._had_data_block = True

    def just_finished(self) -> Span | None:
        """The last step, while nothing shows that another has begun."""
        if self.job_has_steps:
            return self.last if self.recorder.root else None
        has_fetched = (self._loaded or self._had_data_block) and not (self._evaluation or self._inferred_at)
        return None if self._training or has_fetched else self.last

    def abandon_optimizer(self) -> None:
        """Leave the optimizer without ending the step, as after an exception in it."""
        self.optimizer_depth = 0
        self._pause_optimizer()

    def begin_checkpoint(self, *_: object, **__: object) -> Span | None:
        if self.recorder.stack or not self.recorder.should_record():
            return None
        # Lightning saves at the end of an evaluation.
        if self._given_evaluation:
            self.end_evaluation(self._given_evaluation)
        self._begin_save_or_evaluation()
        return self.breaks.begin_save()

    def end_checkpoint(self, span: Span) -> None:
        self.breaks.end_save(span)
        self._end_break(span.end)

    def begin_evaluation(self, *_: object, **__: object) -> Span | None:
        recorder = self.recorder
        if recorder.stack or self._given_evaluation or self.job_has_steps or not recorder.should_record():
            return None
        self._begin_save_or_evaluation()
        self.breaks.end_all()
        self._given_evaluation = span = recorder.new_root(EVALUATE, recorder.now())
        self.breaks.note_break(span)
        self._root_before = recorder.root
        recorder.discarding = True
        recorder.set_root(span if self.has_trained else None)
        return span

    def end_evaluation(self, span: Span) -> None:
        if span is not self._given_evaluation:
            return
        recorder = self.recorder
        self._given_evaluation = None
        recorder.discarding = False
        span.end = recorder.now()
        recorder.set_root(self._root_before)
        if not span.hidden:
            recorder.queue.append(span)
        self._end_break(span.end)

    def begin_idle(self) -> None:
        """The job has handed control back to its user, until its next phase."""
        if self.has_trained and not self.recorder.stack:
            self._begin_break()
            self.breaks.begin_idle()
            self.recorder.set_root(None)

    def _begin_break(self) -> None:
        self.generation.flush()
        if self._end_due:
            self._end_step()
        if not self._training:
            self._leave_steps()

    def _begin_save_or_evaluation(self) -> None:
        """Also send the GPU's time since the last step, in which the host may only have waited for it."""
        recorder, tentative = self.recorder, self._step
        in_break = self._evaluation or self._inferred_at or self.breaks.may_be_saving()
        self._begin_break()
        if (
            tentative
            and tentative.first_event is not None
            and self._step is None
            and not in_break
            and not tentative.end
        ):
            recorder.device.end_between_steps(tentative, recorder.now())

    def _end_break(self, end: int) -> None:
        if self._step is None and self.has_trained:
            self._begin_step(end)

    def limit_held_spans(self) -> None:
        """Keep a job that only runs collectives from holding spans without end."""
        if len(self.recorder.held or ()) > 2 * _MAX_HELD:
            self.recorder.release()

    def end_process(self) -> None:
        self._begin_break()
        self.breaks.end_all()
        self.recorder.release()
        self.recorder.device.drain()

    def _before_phase(self) -> None:
        self._just_stepped = 0
        self.generation.flush()
        self.breaks.end_all()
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

    def _note_training(self) -> None:
        """A pass has trained, so the step in progress is no longer tentative."""
        self.trained_passes += 1
        if not self._training:
            self._training = self.has_trained = True
            self.recorder.state.words[BETWEEN_STEPS] = 0
            if self._step and not self.job_has_steps:
                self.breaks.end_startup(self._step.start)
            self._end_evaluation()
            self._make_step_root()
            self.recorder.release()

    def _begin_step(self, start: int) -> None:
        recorder = self.recorder
        self._step = step = recorder.new_root(STEP, start)
        self._training = self._loaded = self._had_data_block = False
        recorder.state.words[BETWEEN_STEPS] = int(self.has_trained)
        self._inferred_at = 0
        recorder.held = []
        if recorder.device.on and not step.hidden:
            recorder.device.begin(step, None)
            recorder.device.collect()
        if self._evaluation is None:
            self._make_step_root()

    def _make_step_root(self) -> None:
        # Not before the first training, or a server that only infers would seem stuck in step 0.
        if self._step and not self.job_has_steps:
            self.recorder.set_root(self._step if self.has_trained else None)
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
        self.generation.note_training()
        now = recorder.now()
        if step and not self.job_has_steps:
            recorder.detach_open_blocks()
            step.end = now
            step.iteration = recorder.iteration
            self.signals.finish(step)
            if step.first_event is not None:
                recorder.device.end(step)
            recorder.finish(step)
            self._count_step(step)
        if recorder.count_collectives:
            recorder.state.words[COLLECTIVES] = recorder.count_collectives()
        self._begin_step(now)
        if step and not self.job_has_steps:
            self._after_step()

    def _count_step(self, step: Span) -> None:
        if not self.finished:
            self.first_number = step.iteration
            self.first_end = step.end
        self.finished += 1
        self.last = step
        self.set_iteration(step.iteration + 1)

    def _leave_steps(self) -> None:
        """Drop the tentative step. Its spans are sent without a parent."""
        recorder = self.recorder
        if self._loaded and self._inferred_at:
            self._extend_evaluation(self._inferred_at)
        root = recorder.root
        self._end_evaluation()
        for span in recorder.held or ():
            if root and span.parent == root.id:
                span.parent = 0
        recorder.release()
        if not self.job_has_steps:
            recorder.set_root(None)
        self._step = None

    def _extend_evaluation(self, end: int) -> None:
        """The held spans were a batch of an evaluation. Begin or extend that, and begin a tentative step after it."""
        recorder = self.recorder
        if self.job_has_steps:
            # The job's own spans say what is a step, so these are outside one, and can stay as they are.
            recorder.release()
            self._begin_step(end)
            return
        if self._evaluation is None:
            start = min((span.start for span in recorder.held or () if not span.is_block), default=end)
            self._evaluation = recorder.new_root(EVALUATE, start)
            self._evaluation.end = end
            self.breaks.note_break(self._evaluation)
            recorder.set_root(self._evaluation if self.has_trained else None)
        self._evaluation.end = end
        self.signals.reset()
        # The evaluation replaces the hook's spans, but keeps the job's blocks.
        recorder.held = [span for span in recorder.held or () if span.is_block]
        for span in recorder.held:
            span.trace = self._evaluation.trace
            span.parent = self._evaluation.id if span.start >= self._evaluation.start else 0
        recorder.release()
        self._begin_step(end)

    def _end_evaluation(self) -> None:
        evaluation, self._evaluation = self._evaluation, None
        if evaluation and not evaluation.hidden:
            self.recorder.queue.append(evaluation)
