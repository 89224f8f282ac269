"""Credentials that their form gives away, so that taking them out leaves even a script as it was."""

import re

HIDDEN = "<hidden>"
LABEL = r"(?:token|secret|password|passwd|credentials?|(?:api|access|secret|private)[-_]?key|authorization)"
FLAG = rf"(?<![\w-])--[\w-]{{0,40}}{LABEL}"

_LOGIN = re.compile(r"(?<=://)[^/\s]{1,1000}@")
# `pad_token = "<pad>"` is no credential, so a mere token must also look random.
_RANDOM = r"(?=[\w.+/=-]{0,100}\d)[\w.+/=-]{16,}"
_SECRETS = tuple(
    re.compile(f"({lead}){value}", re.ASCII)
    for lead, value in (
        (r"/t/", r"[a-z]{2}-[0-9a-f-]{36}"),
        (r"(?i:[?&][\w-]{0,40}(?:token|sig|signature|key|credential|password)=)", r"[^\s&'\"#]{8,}"),
        (r"(?<![A-Za-z0-9])", r"(?:hf_|gh[pousr]_)[A-Za-z0-9]{30,}"),
        (r"(?<![\w-])", rf"(?:(?:github_pat_|glpat-|pypi-Ag|sk-|xox[abp]-){_RANDOM}|A[KS]IA[A-Z0-9]{{16}})"),
        (r"\bBearer ", _RANDOM),
        (r"(?i:(?:password|passwd|secret|(?:api|access|secret)_?key)['\"]? ?[=:] ?['\"])", r"[^'\"\s][^'\"\n]{0,200}"),
        (rf"(?i:{LABEL}['\"]?\]? ?[=:] ?['\"]|{FLAG}[ =])|\b[A-Z_]{{0,40}}(?:TOKEN|_KEY|SECRET|PASSWORD)=", _RANDOM),
    )
)


def without_credentials(text: str) -> str:
    text = _LOGIN.sub("", text)
    for secret in _SECRETS:
        text = secret.sub(rf"\1{HIDDEN}", text)
    return text
