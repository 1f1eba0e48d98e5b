"""Credentials that have a recognisable format: tokens, URLs, query strings, SQL and card numbers."""

import re
from collections.abc import Iterator

from .fingerprints import format_fingerprint, hash_card_number, parse_card_number
from .names import CARD_TEST_CHECKSUM, CARD_TEST_LENGTH, CARD_TEST_NONE, is_secret_name, select_card_test
from .syntax import QUOTE, WORD_START, Span, match_quoted_value

_SPACE = r"(?:[ \t+]++|%20)"
_PORT = r"\d{1,5}(?![A-Za-z0-9])"

# Prefixes that identify a token even when the end of the text cuts it short.
_UNIQUE_TOKEN_PREFIXES = (
    r"gh[opsur]_|github_pat_|gl(?:pat|ptt|rt|dt|cbt|oas|agent)-|xox[abceprs][-.]|xapp-\d|[sr]k_(?:live|test|prod)_"
    r"|whsec_|AIza|GOCSPX-|ya29\.|shp(?:at|ca|pa|ss)_|do[opr]_v1_|dckr_pat_|pypi-Ag|gl(?:sa|c)_|sq0(?:atp|csp)-"
    r"|hv[sbr]\.|AGE-SECRET-KEY-|ATATT|PMAK-|NRAK-|lin_api_|sntry[su]_|tskey-|xkeysib-|dp\.(?:pt|st|sa)\."
    r"|sk-(?:ant|proj|svcacct|or)-|sb_secret_|pscale_(?:tkn|pw)_|rubygems_"
)
_WEBHOOK_PREFIXES = (
    r"hooks\.slack\.com/\w{1,12}/|discord(?:app)?\.com/api/webhooks/"
    r"|webhook\.office\.com/webhookb2/|api\.telegram\.org/bot"
)
# Prefixes that also start ordinary identifiers, so the token must be one long alphanumeric run.
_SHORT_TOKEN_PREFIXES = r"hf_|npm_|gsk_|r8_|sbp_|ntn_|xai-|pplx-|pul-|key-|dapi|figd_|nvapi-"
_FIXED_FORMAT_TOKENS = (
    r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])|SG\.[\w-]{16,64}+\.[\w-]{16,}+|SK[0-9a-f]{32}|sk-(?=[a-z-]{0,64}+[A-Z0-9])[\w-]{16,}+"
    r"|\d{8,10}:AA[\w-]{30,}+|\$(?:2[abxy]|[156y]|apr1|argon2id?)\$[\w./$=,+]{16,}+"
)
TOKEN_PREFILTER = (
    rf"(?<![a-z0-9])(?:{_UNIQUE_TOKEN_PREFIXES}|{_WEBHOOK_PREFIXES}|{_SHORT_TOKEN_PREFIXES}|a[ks]ia|sg\.|sk|eyj)"
    r"|[$%\\]|:aa"
).lower()
"""Matches in the lowercase form of every text that holds a provider's token."""

_PARAMETER_START = r"(?:[?&#]|&amp;|%3[Ff]|%26|\\u0026)"
_PARAMETER_CHARACTER = r"""[^\s&#"'<>\\]"""
# `code` and `key` also hold country codes and sort keys, and an error code has the form NOT_FOUND.
_SECRET_PARAMETER = (
    r"(?:(?i:auth|hmac|assertion|sas|sig|(?:[\w-]{1,20}[_-])?signature)(?:=|%3[Dd])"
    r"|(?i:(?:(?!sort|partition|cache|row|object|public)[a-z]{1,20}[_-])?key|(?:device_|oauth_?|oob)?code"
    r"|sid|session(?:_?id)?|ticket|oauth_verifier)"
    rf"(?:=|%3[Dd])(?![A-Z]++(?:_[A-Z]++)++(?!{_PARAMETER_CHARACTER}))(?={_PARAMETER_CHARACTER}{{6}}%s))"
)
# The part before the colon is a URI scheme or a label, and what follows is an address.
_USER_PREFIX = (
    r"(?<![^\s\"'=(,;/\\])(?<!//)(?!(?i:mailto|sips?|xmpp|acct|npm|smtp|from|to|cc|e?mail|sender|rcpt|user(?:name)?"
    r"|serviceAccount|group|rfc822):)[A-Za-z_][\w.-]{0,63}+:(?![/\\])"
)
_PASSWORD_CHARACTER = r"""[^\s"'<>=,:]"""


def _compile_patterns(is_truncated: bool) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    """Return (prefilter, pattern) pairs. Prefilters read lowercase text. Group 1 is the secret."""
    or_end = r"|[^\s&]{0,5}\Z" if is_truncated else ""
    parameter = _SECRET_PARAMETER.replace("%s", or_end)
    patterns = [
        ("private key", r"(?s)(-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{0,40}-*|\Z))"),
        (
            "bearer",
            rf"{WORD_START}(?i:bearer){_SPACE}"
            r"(?!(?:tokens?|of|auth\w*+|scheme|header)(?![\w.~+/=-])|realm=|error=)"
            r"""([\w~+/-][^\s"'\\,;&<>)\]}]*+)""",
        ),
        # Base64 only, so that "Basic plan" is kept.
        (
            "basic",
            rf"{WORD_START}(?i:basic){_SPACE}(?!(?:[A-Z]?[a-z]++|[A-Z]++|\d++)(?![A-Za-z0-9+=]))"
            r"([A-Za-z0-9][A-Za-z0-9+/]++=*+)",
        ),
        ("eyj", rf"{WORD_START}(eyJ[\w.+/=-]++)"),
        (
            "://",
            rf"""://[^\s:/?#"<>\[]*+:(?!{_PORT}[^\s@/?#"]{{0,256}}+(?!@))"""
            r"""([^\s"<>]{1,512}?(?=@[^\s@/"]{0,256}+(?!@))|[^\s@"]{1,512}+\Z)""",
        ),
        ("://", r"://([\w-]{20,}+|(?=[A-Za-z]{0,19}\d)[A-Za-z0-9]{16,}+)@"),
        # Connection strings without a scheme: Go's MySQL driver, Oracle, and user:password@host.
        (r"@\w*\(|@/", r"""(?<![^\s"'=(,;])[\w.-]{1,64}+:(?!//)(\S{1,256}?)@(?:(?:tcp[46]?|unix)?\(|/\w)"""),
        ("@//", r"(?<![\w/.:-])\w{1,64}+/([^\s@/]{1,256}+)@//"),
        (
            r"password (?:is|was|\$)",
            r"(?i:password) (?:(?:is|was) (?=[A-Za-z]{0,64}+[^\sA-Za-z,.:;'\")])|(?=\$\w*+\$))(\S++)",
        ),
        ("oracle:", r"(?i:oracle:\w{1,8}:)[\w$#]{1,64}+/([^\s@]++)"),
        ("@", rf"{_USER_PREFIX}({_PASSWORD_CHARACTER}{{1,256}}?)@(?!sha\d)[\w.\[-]{{1,256}}+(?![@\w])"),
        ("=|%3d", rf"{_PARAMETER_START}{parameter}({_PARAMETER_CHARACTER}++)"),
        # The first parameter of a query string that has lost its "?".
        ("=", rf"""(?<![^"'=]){parameter}({_PARAMETER_CHARACTER}{{1,4096}}+)(?!\s)"""),
        ("=", rf"(?<=\s){parameter}({_PARAMETER_CHARACTER}++)(?=&{or_end})"),
        (
            "sig|auth",
            rf"(?<![\w.-])(?i:sig|signature|auth)(?:{QUOTE})?(?:=|: ?)(?:{QUOTE})?"
            rf"(?=[A-Za-z+/]{{0,64}}[0-9]|[a-z]{{0,64}}[A-Z][A-Za-z]?[A-Z])([A-Za-z0-9+/%]{{16,}}+[\w+/%=-]*+{or_end})",
        ),
        (
            TOKEN_PREFILTER,
            rf"{WORD_START}((?:{_UNIQUE_TOKEN_PREFIXES})(?:[\w/.-]{{12,}}+|[\w/.-]++\Z)"
            rf"|(?:{_WEBHOOK_PREFIXES})[\w/:@-]++"
            rf"|(?:{_SHORT_TOKEN_PREFIXES})(?![a-z]++(?![A-Z0-9]))[A-Za-z0-9]{{16}}[\w-]*+|{_FIXED_FORMAT_TOKENS})",
        ),
    ]
    if is_truncated:
        # What would identify these as secrets has been cut off.
        patterns += [
            (":", rf"{_USER_PREFIX}(?!{_PORT})({_PASSWORD_CHARACTER}{{1,256}}+)\Z"),
            ("://", r"://((?=[a-z-]{0,64}+[A-Z0-9_])[\w-]++|[^\s:/@]{1,256}+:\d++)\Z"),
            (
                "",
                rf"{WORD_START}((?:{_SHORT_TOKEN_PREFIXES}|A[KS]IA|SG\.|SK(?=[0-9a-f])|sk-|\d{{8,10}}:AA|\$\w{{1,8}}\$)"
                r"[\w./$-]{1,128}+)\Z",
            ),
            ("", r"(?<![\w.-])([2-6]\d{3}[ -]?\d\d[\d -]{1,17}+)\Z"),
        ]
    return [(re.compile(prefilter), re.compile(pattern)) for prefilter, pattern in patterns]


_PATTERNS = {is_truncated: _compile_patterns(is_truncated) for is_truncated in (False, True)}

_SQL_PREFILTER = re.compile("identified|password|secret|insert|sp_")
_SQL_PASSWORD_CLAUSE = re.compile(
    r"(?i)\b(?:identified\s{1,40}(?:(?:with|via)\s{1,40}\S{1,64}\s{1,40})?(?:by|as|using)"
    r"(?:\s{1,40}(?:password|values)\b)?\s{0,40}+(?P<identified>)"
    r"|set\s{1,40}password\s{1,40}for\s[^=;]{1,200}+=\s{0,40}+"
    rf"|(?<![/.-])(?:password|secret)(?:\s{{1,40}}+|\s?\(\s?)(?=[EN]?{QUOTE}[^\s,:}}\]])"
    r"|sp_addlogin\s[^,;]{1,200}+,\s{0,40}+"
    r"|(?P<statement>sp_password\s|insert\s{1,40}into\s[^(;]{1,200}+\((?P<columns>[^();]{1,2000}+)\)\s{0,40}values))"
)
_SQL_OLD_PASSWORD = re.compile(rf"(?i)(?:{QUOTE})?\s{{1,40}}replace\s{{1,40}}+")
_SQL_IDENTIFIER = re.compile(r"[^\s;\"',]++")
_SQL_LITERAL_OR_END = re.compile(r"\\{0,7}'|;")
_SQL_USER_STATEMENT = re.compile(r"(?i)\b(?:alter|create|grant)\b")

_CARD_NUMBER = re.compile(
    r"(?:(?<![\w.-])|(?<=%3D)|(?<=%20)|(?<=%B)|(?<=[A-Za-z]\.)|(?<=card[_-])|(?<=pan[_-]))(?=[2-6])"
    r"(?:\d{13,19}+|\d{4}([ -])(?:\d{6}\1\d{4,5}+|\d{4}\1\d{4}\1\d{4}(?P<extension>\1\d{3})?))"
    r"(?![A-Za-z0-9]|[.-]\d)"
)
_NUMBER_LABEL = re.compile(r"""([\w.-]++)\\*+["']?\s?[:=]\s?\\*+["']?\Z""")


def find_formatted_secrets(text: str, is_truncated: bool) -> Iterator[Span]:
    """Yield the spans of tokens, private keys, and credentials in URLs, connection strings and SQL."""
    lowercase_text = text.lower()
    for prefilter, pattern in _PATTERNS[is_truncated]:
        if prefilter.search(lowercase_text):
            yield from (match.span(1) for match in pattern.finditer(text))
    if _SQL_PREFILTER.search(lowercase_text):
        yield from _find_sql_passwords(text)


def _find_sql_passwords(text: str) -> Iterator[Span]:
    offset = 0
    # In prose, "identified by" is followed by an ordinary word.
    allows_unquoted = bool(_SQL_USER_STATEMENT.search(text))
    while clause := _SQL_PASSWORD_CLAUSE.search(text, offset):
        offset = clause.end()
        if clause["statement"]:
            columns = clause["columns"]
            if columns is None or any(map(is_secret_name, columns.split(","))):
                while (mark := _SQL_LITERAL_OR_END.search(text, offset)) and (
                    span := match_quoted_value(text, mark.start())
                ):
                    yield span
                    offset = span[1] + len(mark[0])
                offset = mark.end() if mark else len(text)
            continue
        while True:
            span = match_quoted_value(text, offset)
            if span is None and clause["identified"] is not None and allows_unquoted:
                span = identifier.span() if (identifier := _SQL_IDENTIFIER.match(text, offset)) else None
            if span is None:
                break
            yield span
            offset = span[1]
            if not (old_password := _SQL_OLD_PASSWORD.match(text, offset)):
                break
            offset = old_password.end()


def replace_card_numbers(text: str) -> str:
    """Return `text` with each payment card number replaced by its fingerprint."""
    return _CARD_NUMBER.sub(_replace_card_number, text)


def _replace_card_number(match: re.Match[str]) -> str:
    label = _NUMBER_LABEL.search(match.string, max(match.start() - 64, 0), match.start())
    card_test = select_card_test(label[1]) if label else CARD_TEST_CHECKSUM
    # Three digits after four groups may be the rest of the number or a security code.
    for digits in (match[0], match[0].removesuffix(match["extension"] or "")):
        fingerprint = hash_card_number(parse_card_number(digits), card_test != CARD_TEST_LENGTH)
        if fingerprint and card_test != CARD_TEST_NONE:
            return format_fingerprint(fingerprint)
    return match[0]
