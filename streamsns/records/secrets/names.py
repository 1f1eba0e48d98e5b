"""Classification of field, parameter and variable names by whether they denote a secret."""

import re
import unicodedata
from itertools import pairwise, starmap


def _split_into_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Nouns are searched for in a name's concatenated lowercase words, so case and separators do not matter.
_PASSWORD_NOUNS = (
    r"(?<!ch)(?<!ht)pass(?:w(?:or)?d|wort|phrase|code)s?|pwd|kennwort|contraseña|motdepasse|пароль|密码|パスワード"
    r"|(?:admin|bind|db|key|require|root|smtp|ssh|store|user)pass(?![a-z])|authpass|(?:recovery|seed)phrase"
    r"|(?:auth|backup|mfa|recovery|security|verification)codes?"
)
_TOKEN_NOUNS = (
    r"secret(?!ar|ion)s?|credentials?|cookies?|authori[sz]ation(?:code)?|jwts?|csrf|xsrf|jsessionid|sessid"
    r"|(?:api|access|auth|bearer|refresh|session|push|device)tokens"
    r"|(?<!first)(?<!last)(?<!inter)(?<!elevated)(?<!restricted)(?<!unexpected)token(?!s(?!ecret|tr)|i[sz])"
    r"|(?:api|app|access|account|admin|application|auth|client|consumer|deploy|developer|encryption|functions"
    r"|hmac|integration|licen[cs]e|master|priv|private|secret|session|shared|signing|ssh|subscription|tls"
    r"|webhook|write|algolia|anthropic|aws|azure|datadog|mailgun|openai|sendgrid|slack|stripe|twilio)"
    r"keys?(?!word|board)"
    r"|(?:basic|http|master|proxy)auth(?![a-z])|auth(?:header|value)|\A(?:nt|ntlm|lm)hash"
    r"|(?:access|amz|goog|oauth)signature|clientassertion|codeverifier|samlresponse"
)
_CARD_NUMBER_NOUNS = r"(?:(?:\A|credit|debit|payment|bank)card|\Acc)(?:number|num|no)\Z"
_SECRET_NOUN = re.compile(f"{_PASSWORD_NOUNS}|{_TOKEN_NOUNS}|{_CARD_NUMBER_NOUNS}")
_TOKEN_NOUN = re.compile(f"{_TOKEN_NOUNS}|bearer|key|{_CARD_NUMBER_NOUNS}")
_PASSWORD_NOUN = re.compile(_PASSWORD_NOUNS)
_SESSION_NOUN = re.compile(
    r"session(?:token|key|cookie)\Z|jsessionid|sessid|cookies?(?:session(?:id)?|sid)\Z"
)
_CARD_NUMBER_NOUN = re.compile(_CARD_NUMBER_NOUNS)
# These occur inside unrelated words, so they match only as a name's last word.
_SHORT_NOUNS = _split_into_set("bearer creds cvc cvv otp pass pin psk pw totp")
_VARIANT_SUFFIXES = _split_into_set("code confirm confirmation hash new number old value")
# A name with one of these prefixes or suffixes holds metadata about a secret.
_METADATA_PREFIXES = _split_into_set("allow ask count enable has is n no num require skip use uses")
_METADATA_SUFFIXES = _split_into_set(
    """accepted age algorithm amount arn at attempts authentication balance budget bytes changed changes
    consent cost count counts created date days decision dir domain duration elevated elevation enabled
    endpoint error errors exp expiration expired expires expiresin expiry failed failure failures file format
    guard id ids in index issued issuer kind lastset latency len length lifetime limit method millis mode ms
    name ok outcome path percent policy present price provider rate ratio reason remaining requests required
    resets result s scheme scope scopes sec second seconds size source status stdin strength success symbol
    time timeout timestamp total ts ttl type updated usage used valid version"""
)
# By convention VENDOR_KEY is a credential, unless the word before KEY denotes a lookup key or a public key.
_SECRET_VARIABLE = re.compile(
    r"(?:[A-Z0-9]++_)*?([A-Z0-9]++)_(?:KEY|AUTH|PAT|SALT)(?:_?[0-9]+|_BASE64|_B64)?"
)
_LOOKUP_KEY_QUALIFIERS = _split_into_set(
    """ATTRIBUTE BUSINESS CACHE COMPOSITE CONFIG CUSTOMER DATE DEDUP DIM DUPLICATE ENABLE EVENT FOREIGN GPG
    GROUP HASH HOST ID IDEMPOTENCY INDEX ISSUE ITEM LOCK LOOKUP MESSAGE NATURAL NO OBJECT ORDER PARAMETER
    PARENT PARTITION PRIMARY PRODUCT PROJECT PUB PUBLIC PUBLISHABLE RANGE RECORD REGISTRY ROUTING ROW S3 SHARD
    SORT STORE SURROGATE TAG TIME UNIQUE USE"""
)
_QUERY_PARENT = re.compile(r"qs|query(?:string)?(?:param(?:eter)?s)?|(?:search|url)params")
_QUERY_SECRETS = _split_into_set("auth code key sig signature")
_CARD_WORDS = _split_into_set("card cards cardnumber cc ccn creditcard pan")
_CARD_SUFFIXES = _split_into_set("id no num number value")
_ACCOUNT_WORDS = _CARD_WORDS | _split_into_set("account customer payer payment user")
_MEASUREMENT_WORDS = _split_into_set(
    """at bytes count counter cycles duration epoch hash inode micros nanos nano ns offset seq sequence size
    sum ticks time timestamp total ts uptime us"""
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")

SECRET_NAME_SUBSTRINGS = _split_into_set(
    """aml aut car ccn cod coo cre cvc cvv jwt ken key mha nth otp pas pat phr pin psk pw rer sal ses sig srf
    sse"""
)
"""The lowercase letters of every ASCII secret name contain one of these. Kernels use them as a prefilter."""
_SECRET_NAME_SUBSTRING = re.compile("|".join(sorted(SECRET_NAME_SUBSTRINGS)))
_NON_LETTERS = re.compile(r"[\d_.-]++")

# How a field's value is tested for a card number: not at all, by issuer prefix and checksum, or by length.
CARD_TEST_NONE, CARD_TEST_CHECKSUM, CARD_TEST_LENGTH = range(3)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of `name`, split at separators, digits and camel-case boundaries."""
    return [word.lower() for word in _WORD.findall(name)]


def may_contain_secret_name(text: str) -> bool:
    """Return False only if `text` contains no secret name. This is much faster than parsing it."""
    return not text.isascii() or bool(_SECRET_NAME_SUBSTRING.search(_NON_LETTERS.sub("", text.lower())))


def is_secret_name(path: str) -> bool:
    """Return whether any level of the dotted `path` names a password, a token, a key or a card number.

    >>> [is_secret_name(name) for name in ("user.Password", "X-API-Key", "prompt_tokens", "token_count")]
    [True, True, False, False]
    """
    levels = unicodedata.normalize("NFKC", path).split(".")
    if any(map(_is_secret_variable, levels)) or any(starmap(_is_secret_parameter, pairwise(levels))):
        return True
    level_words = [words for level in levels if (words := split_words(level))]
    for depth, words in enumerate(level_words):
        if words in (["key"], ["pass"], ["value"]) and depth:  # api.key
            words = [level_words[depth - 1][-1], *words]
        elif words == ["token"] and level_words[depth + 1 : depth + 2] not in ([], [["id"]]):  # token.usage
            words = [*words, *level_words[depth + 1]]
        if _has_secret_noun(words):
            return True
    return False


def _is_secret_parameter(parent: str, name: str) -> bool:
    return name.lower() in _QUERY_SECRETS and bool(_QUERY_PARENT.fullmatch("".join(split_words(parent))))


def _is_secret_variable(name: str) -> bool:
    match = _SECRET_VARIABLE.fullmatch(name)
    return match is not None and match[1] not in _LOOKUP_KEY_QUALIFIERS


def _has_secret_noun(words: list[str]) -> bool:
    letters = "".join(words)
    if (words[0] in _METADATA_PREFIXES and len(words) > 1) or "per" in words:
        return False
    if nouns := list(_SECRET_NOUN.finditer(letters)):
        suffix = letters[nouns[-1].end() :]
        is_metadata = suffix in _METADATA_SUFFIXES or (suffix != "" and words[-1] in _METADATA_SUFFIXES)
        return not is_metadata or letters.endswith("secretid")  # Vault's name for a password
    return _has_short_noun(words)


def _has_short_noun(words: list[str]) -> bool:
    return (words[-2] if len(words) > 1 and words[-1] in _VARIANT_SUFFIXES else words[-1]) in _SHORT_NOUNS


def has_secret_suffix(name: str) -> bool:
    """Return whether the secret `name` ends in its noun, like `db_password`, unlike `password_reset`."""
    words = split_words(name)
    letters = "".join(words)
    return bool(words) and (
        _has_short_noun(words)
        or _is_secret_variable(name)
        or any(noun.end() == len(letters) for noun in _SECRET_NOUN.finditer(letters))
    )


def is_token_name(path: str) -> bool:
    """Return whether the secret at `path` is machine-generated, so that its hash cannot be guessed."""
    words = split_words(path)
    letters = "".join(words)
    return bool(_TOKEN_NOUN.search(letters)) and not (
        _PASSWORD_NOUN.search(letters) or _has_short_noun(words)
    )


def is_session_token_name(path: str) -> bool:
    """Return whether the secret at `path` is a session token."""
    return bool(_SESSION_NOUN.search("".join(split_words(path))))


def is_card_number_name(path: str) -> bool:
    """Return whether the last level of `path` is `card_number` or a synonym."""
    return bool(_CARD_NUMBER_NOUN.search("".join(split_words(path.rpartition(".")[2]))))


def select_card_test(path: str) -> int:
    """Return the `CARD_TEST_*` constant for values at `path`.

    One in ten integers passes the checksum, so measurements and ids of anything but accounts are not tested.
    """
    words = split_words(path) or [""]
    subject = words[-2] if len(words) > 1 and words[-1] in _CARD_SUFFIXES else words[-1]
    if subject in _CARD_WORDS or is_card_number_name(path):
        return CARD_TEST_LENGTH
    is_other_id = words[-1] == "id" and len(words) > 1 and subject not in _ACCOUNT_WORDS
    return CARD_TEST_NONE if is_other_id or words[-1] in _MEASUREMENT_WORDS else CARD_TEST_CHECKSUM
