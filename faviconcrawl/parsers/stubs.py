"""Detecting stub pages that redirect by script or frameset, as routers' pages often do."""

import re

from lxml import etree

from faviconcrawl.parsers.challenges import extract_visible_text

_MAX_BODY_BYTES = 16 * 1024
_MAX_TEXT_CHARACTERS = 200  # enough for "If you are not redirected, follow this link."
_MAX_FRAMES = 16
_PARSER = etree.HTMLParser(encoding="utf-8")
_MAIN_FRAME = re.compile(r"main|content|body", re.I)
# Tokens are matched left to right, so that code inside comments and strings is ignored.
_TOKENS = re.compile(
    r"""
      //[^\n]* | <!--[^\n]* | /\*.*?(?:\*/|\Z)
    | (?<![\w$.]) (?:(?:window|document|top|self|parent)\.)* location
      (?: (?:\.href)? \s*=\s* | \.(?:replace|assign) \s*\(\s* )
      (?P<quote>["'`]) (?P<target>(?:(?!(?P=quote)|\$\{)[^\n])+) (?P=quote) (?!\s*[+.\[])
    | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? | `[^`]*`?
    | (?P<condition> \b(?:if|switch|while|catch|(?:var|let|const)\s+location)\b | \? | && | \|\| )
    | (?P<function>
        (?:\b(?P<variable>[\w$]{1,40}) \s?=\s?)? (?:async\s)?
        (?: \bfunction\b \s? (?P<name>[\w$]*) | (?:\([\w\s,]{0,40}\) | \b\w{1,40}) \s?=> )
      )
    | (?P<other_function> => )
    """,
    re.X | re.S,
)
# The code that precedes a callback that runs on page load.
_AUTORUN_PREFIX = (
    r"""(?:\bonload\s*=|(?:setTimeout|\.ready|\$|jQuery)\(|["'](?:DOMContentLoaded|load)["'],)\s*"""
)
_ENDS_WITH_AUTORUN = re.compile(rf"(?:{_AUTORUN_PREFIX}|(?:^|[;\n])\s*[(!]\s*)\Z")
_CALL = re.compile(rf"{_AUTORUN_PREFIX}([\w$]+)|(?<![^;}}\n(:])(?=[ \t]{{0,40}}([\w$]+) ?\()")
# Older pages write setTimeout("location = '/ui/'", 500).
_STRING_TIMER = re.compile(r"""setTimeout\(\s*(["'])(.{1,500}?)\1""")
# A timer of ten seconds or more is a session timeout, not a redirect.
_LONG_TIMER = re.compile(r",\s*(?:\d{5,}|\d+\s*\*[\d\s*]{1,40})\s*\)")


def find_stub_target(body: bytes, codec: str) -> str | None:
    """Return the unresolved redirect target, or None if the page has content of its own."""
    if len(body) > _MAX_BODY_BYTES or not (b"location" in body or b"<frameset" in body.lower()):
        return None
    text = body.decode(codec, "replace")
    root = etree.fromstring(f"<html>{text}".encode(), _PARSER)
    if frames := [frame for frame in root.iter("frame") if _is_page_url(frame.get("src", ""))]:
        return max(frames[:_MAX_FRAMES], key=_score_frame).get("src")
    if len(extract_visible_text(body)) > _MAX_TEXT_CHARACTERS or root.xpath("//input | //button"):
        return None
    scripts = [
        script.text or ""
        for script in root.iter("script")
        if re.search(r"script|module", script.get("type") or "script", re.I)
    ]
    scripts += [element.get("onload", "") for element in root.iter("body")]
    scripts = [_STRING_TIMER.sub(r"(\2;", code) for code in scripts if not _LONG_TIMER.search(code)]
    called = {callback or name for callback, name in _CALL.findall("\n".join(scripts))}
    targets = (_find_script_redirect(script, called) for script in scripts)
    return next(filter(None, targets), None)


def _find_script_redirect(script: str, called: set[str]) -> str | None:
    """Return the literal URL that `script` navigates to unconditionally, if any."""
    for token in _TOKENS.finditer(script):
        if token["condition"] or token["other_function"]:
            return None
        if token["function"] and not _is_run_on_load(token, called):
            return None
        if target := token["target"]:
            return target.replace("\\/", "/")
    return None


def _is_run_on_load(function: re.Match[str], called: set[str]) -> bool:
    """Return True for `onload = () => …` or `function go() {…} go()`, not for a click handler."""
    before = function.string[max(0, function.start() - 60) : function.start()]
    if function["variable"] == "onload" or _ENDS_WITH_AUTORUN.search(before):
        return True
    return (function["variable"] or function["name"]) in called


def _score_frame(frame: etree._Element) -> tuple[bool, float]:
    """Return whether `frame` is named as the main one, and its percentage of the frameset."""
    frameset = frame.getparent()
    assert frameset is not None
    rows, columns = frameset.get("rows", ""), frameset.get("cols", "")
    sizes = rows if rows.count(",") >= columns.count(",") else columns
    position = len(list(frame.itersiblings("frame", "frameset", preceding=True)))
    percentages = [_parse_percentage(size) for size in sizes.split(",")[:_MAX_FRAMES]]
    share = percentages[position] if position < len(percentages) else 0
    if share is None:
        share = 100 - sum(filter(None, percentages))
    return bool(_MAIN_FRAME.search(frame.get("name", ""))), share


def _parse_percentage(size: str) -> float | None:
    """Return None for `*`, which takes the remainder. Assume a viewport of 1,000 pixels."""
    match = re.fullmatch(r"\s*(\d{1,6})(?:\.\d*)?\s*(%|px|)\s*", size)
    return int(match[1]) / (1 if match[2] == "%" else 10) if match else None


def _is_page_url(reference: str) -> bool:
    return bool(reference.strip()) and not reference.lower().startswith(("about:", "javascript:"))
