import pytest

from streamsns.records.secrets import names

SECRET_NAMES = """password Password PASSWORD PaSsWoRd pass_word passwd pwd db_pass dbpassword
user.password new_password password2 password_hash passwordConfirmation password.old users.3.pw
passphrase token ACCESSTOKEN refresh-token id_token token_github access_tokens token.id
X-Amz-Security-Token csrfmiddlewaretoken Authorization headers.Proxy-Authorization authorization.0
api_key apiKey APIKEY X-API-Key api.key aws_secret_access_key client_secret secret secrets.db
secret_id secret_message private_key privateKeyPem cookie accessToken api_keys Set-Cookie
cookies.session_id JSESSIONID credentials auth.key auth.pass auth.token basic_auth jwt pin pin_code
card.cvv otp password_reset_token ｐａｓｓｗｏｒｄ Passwort
STRIPE_KEY env.ACME_KEY_2 stripe_key REDISCLI_AUTH SSHPASS
query.sig request.queryParams.code X-Amz-Signature card_number creditCardNumber NTHash""".split()  # noqa: SIM905
PLAIN_NAMES = """prompt_tokens usage.total_tokens maxTokens tokens token_count tokencount token_type tokenizer
llm.token_count.prompt gen_ai.client.token.usage time_to_first_token cost_per_token tokens_per_second
token_expires_at password_length password_changed_at has_password is_secret secretary secret_name passenger
bypass pass_rate passed key partition_key keyboard api_key_id author auth auth.user auth_method authorized
authorization_status cookie_consent session_id pins ping shipping alert.signature value 0 _
ElevatedToken TokenElevationType PasswordLastSet PARTITION_KEY PUBLIC_KEY CUSTOMER_KEY ParameterKey chpasswd
query.page PasswordAuthentication discard_number""".split()  # noqa: SIM905


def test_secret_names_are_recognized():
    assert [name for name in SECRET_NAMES if not names.is_secret_name(name)] == []


def test_plain_names_are_not_secret():
    assert [name for name in PLAIN_NAMES if names.is_secret_name(name)] == []


def test_kernel_prefilter_accepts_every_secret_name():
    for name in filter(str.isascii, SECRET_NAMES):
        letters = "".join(names.split_words(name))
        assert any(substring in letters for substring in names.SECRET_NAME_SUBSTRINGS), name
        assert names.may_contain_secret_name(f"x {name}=1"), name


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("payment.card.number", names.CARD_TEST_LENGTH),
        ("pan", names.CARD_TEST_LENGTH),
        ("reference", names.CARD_TEST_CHECKSUM),
        ("customer_id", names.CARD_TEST_CHECKSUM),
        ("flow_id", names.CARD_TEST_NONE),
        ("rx_bytes", names.CARD_TEST_NONE),
    ],
)
def test_card_test_depends_on_field_name(path, expected):
    assert names.select_card_test(path) == expected
