"""Says where a PyTorch job's time went. docs/python.md is the guide.

`steplens run -- python train.py` needs none of this. Use span and figure to name your own phases and numbers,
record to time a job from within, and report, diff, runs and sql to read what is stored.
"""

from ._start import install

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._command import Error
    from ._reading import diff, report, runs, sql
    from ._recording import Recording, record
    from ._results import Budget, Diff, Finding, Report, Run
    from ._user_spans import figure, set_span_groups, span
else:
    # Every process of a job imports this package, so each name is loaded only when it is asked for.
    _MODULES = {
        "_command": ("Error",),
        "_user_spans": ("figure", "set_span_groups", "span"),
        "_reading": ("diff", "report", "runs", "sql"),
        "_recording": ("Recording", "record"),
        "_results": ("Budget", "Diff", "Finding", "Report", "Run"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = value = getattr(__import__(f"{__name__}.{module}", fromlist=names), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Budget",
    "Diff",
    "Error",
    "Finding",
    "Recording",
    "Report",
    "Run",
    "diff",
    "figure",
    "install",
    "record",
    "report",
    "runs",
    "set_span_groups",
    "span",
    "sql",
]
del TYPE_CHECKING
