"""Hides credentials in free text, such as an exception's message.

internal/support/secret has the same rules, with their reasons, and testdata/credentials.txt holds both to one result.
"""

from __future__ import annotations

import re
from functools import partial

REDACTED = "[REDACTED]"

_VALUE = r"""(?:b?\\?"([^"]*[^"\\])|b?\\?'([^']*[^'\\])|([^\s"']*[^\s"'\\,;.)}\]]))"""
_ASSIGNED = r"""(?:\\?["'] *: *| *= *|: +)"""
_NEXT_ITEM = r"""["'], *"""
_OPEN_QUOTE = r"""(?:b?\\?["'])?"""
_NOT_A_TOKEN = r"-?\d{1,7}(?:\.\d+)?[a-z]{0,2}$|(?:None|null|True|False|true|false)$|[<\[(={]|--|[\w.]+[(\[]"

# Each rule is a pattern whose last matching group is hidden, and optionally a pattern for values to leave as they are.
# They are compiled on first use, so that only a job that fails pays for that.
_RULES = (
    (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(.+?)(?:-----END|\Z)", None),
    (r""":\\?/\\?/((?:[^\s/:\["]*:\d*(?:[^\s\d/@"][^\s@"]*)?|[^\s/:@\["]{16,})(?:@[^\s/@"]*)*)@""", None),
    (r"""://([^\s/:\["]*:\d*[^\s\d/@"…][^\s@"…]*)…""", None),
    (
        r"(?i)[?&](?:amp;)?[\w.-]*(?:token|secret|password|passwd|pwd|key|keyid|signature|sig|credential|auth)="
        r"""([^\s&"'<>]*[^\s&"'<>\\,;.)])""",
        None,
    ),
    (r"(?:hooks\.slack\.com/\w+|/api/webhooks)/([\w/-]+)", None),
    (r"(?i)\bbearer(?: |%20)+([\w.~+/=|%:-]*[\w=])", r"(?i)(?:tokens?|auth[a-z]*|scheme|realm=?)$"),
    (
        rf"(?i)authorization(?:{_ASSIGNED}|{_NEXT_ITEM}){_OPEN_QUOTE}(?:[a-z]+(?: |%20)+)?"
        r"""([^\s"'\\]*[^\s"'\\,;.)}])""",
        None,
    ),
    (rf"""(?i)cookie{_ASSIGNED}{_OPEN_QUOTE}([\w.-]+=[^\s;"'\\]*(?:; ?[\w.-]+=[^\s;"'\\]*)*)""", None),
    (
        r"(?i)(?:password|passwd|passphrase|\bpwd|secret"
        r"|(?:api|access|secret|private|account|auth)[-_ ]?key(?:[-_]?id)?)"
        rf"(?:{_ASSIGNED}|:|{_NEXT_ITEM}){_VALUE}",
        None,
    ),
    (rf"""(?i)(?:token|signature|credentials?)(?:\\?["'] *: *| *= *){_VALUE}""", _NOT_A_TOKEN),
    (rf"(?i)(?:token|signature|credentials?): +{_VALUE}", _NOT_A_TOKEN + "|[A-Z]?[a-z]{1,10}$"),
    (r"""(?:^|[\s"'])([^\s"':]+:[^\s"']+)@tcp\(""", None),
    (r"(?i)(?:token|secret|password|key|signature|sig|credential)%3D([\w.~+/%-]+)", None),
    (rf"(?i)--[\w-]*(?:password|secret|key)(?: +|{_NEXT_ITEM}){_VALUE}", "--"),
    (rf"(?i)--[\w-]*token(?: +|{_NEXT_ITEM}){_VALUE}", _NOT_A_TOKEN),
    (
        r"\b((?:hf_|gh[pousr]_)[A-Za-z0-9]{16,}"
        r"|(?:github_pat_|wandb_v1_|sk-|glpat-|nvapi-|xox[abprs]-|ya29\.|AIza)[\w-]{16,})",
        None,
    ),
    (r"\b(A[KS]IA[0-9A-Z]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}[\w.-]*[\w-])", None),
)


def mask(text: str) -> str:
    """Some patterns take time with the square of the text's length, so give it a few thousand characters at most."""
    for pattern, harmless in _RULES:
        text = re.sub(pattern, partial(_hide, harmless), text, flags=re.ASCII)
    return text


def _hide(harmless: str | None, match: re.Match[str]) -> str:
    text, (start, end) = match.string, match.span(match.lastindex or 0)
    if text.startswith(REDACTED, start) or (harmless and re.match(harmless, text[start:end])):
        return match.group()
    return text[match.start() : start] + REDACTED + text[end : match.end()]
