"""What an attempt resumes from, and whether a job has added anything to a run that it found."""

from trainshed.protocol.messages import Progress, WorkDir
from trainshed_operator.controller import replicas
from trainshed_operator.controller.draft import Draft, one_line

MAX_SOURCE_CHARACTERS = 300


def note(draft: Draft) -> None:
    """Before the rules, since those that end a job go by it."""
    memory, (word, work_dir) = draft.memory, words(draft)
    if memory.ending:
        return
    if not (memory.inherited_from or memory.trained):
        if work_dir.inherited_from and (work_dir.found or word.resumed_reports):
            memory.inherited_from = f"job {work_dir.inherited_from}"
        elif word.resumed_reports and draft.status.attempt == 1:
            memory.inherited_from = "an earlier job"
    # Also if the earlier job left nothing: the next attempt will find this one's files.
    if memory.inherited_from or (work_dir.inherited_from and not memory.trained):
        trained = any(member.state.work_dir.trained for member in draft.members if member.state)
        if trained or word.reports > word.resumed_reports:
            memory.inherited_from, memory.trained = None, True

    history, source = draft.status.history, _source(word, work_dir)
    if source and history and not history[-1].end_time and history[-1].resumed_from != source:
        resumed = history[-1].model_copy(update={"resumed_from": source})
        draft.status.history = [*history[:-1], resumed]


def is_inherited(draft: Draft, word: Progress) -> bool:
    """Whether the reports and metrics in `word` are still another job's."""
    others = draft.memory.inherited_from or draft.memory.trained
    return bool(others) and word.reports <= word.resumed_reports and not draft.status.reports


def ignores_files(draft: Draft) -> bool:
    """Whether the attempt has found files to resume from, and has used none."""
    word, work_dir = words(draft)
    return bool(work_dir.found) and not _source(word, work_dir)


def describe(draft: Draft) -> str | None:
    word, work_dir = words(draft)
    if source := _source(word, work_dir):
        return f"resumed from {source}"
    if ignores_files(draft):
        found = one_line(work_dir.found or "", MAX_SOURCE_CHARACTERS)
        return f"not resumed so far: it has read nothing of what it found ({found})"
    afresh = draft.status.attempt > 1 and work_dir.found == "" and not draft.status.checkpoint
    return "with nothing kept to resume from" if afresh else None


def _source(word: Progress, work_dir: WorkDir) -> str | None:
    used = work_dir.found if work_dir.read is None else work_dir.read
    files = used and f"{work_dir.path or 'its working directory'} ({used})"
    source = word.resumed_from or files
    return one_line(source, MAX_SOURCE_CHARACTERS) if source else None


def words(draft: Draft) -> tuple[Progress, WorkDir]:
    """What the run's holder and rank 0's pod say in the current attempt."""
    leader = draft.members[0].state if draft.members else None
    word = replicas.progress(draft.members) if draft.memory.replicas else leader and leader.progress
    return word or Progress(), leader.work_dir if leader else WorkDir()
