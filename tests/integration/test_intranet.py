"""Private CAs, legacy TLS, credentials and search domains."""

import base64
import json
import ssl
from types import SimpleNamespace

import pytest
from cryptography import x509

import faviconcrawl
from faviconcrawl.core.errors import InputError
from tests.support.certificates import Authority, certificate
from tests.support.commands import build_setting_arguments, run, snapshot
from tests.support.images import png
from tests.support.web import Response, link, page, redirect

ICON = png(192)
BASIC_ROUTES = {"/": page(link("/i.png")), "/i.png": ICON}
SECRET = "s3cr3t-word"
AUTHORIZATION = "Basic " + base64.b64encode(f"admin:{SECRET}".encode()).decode()


def require_login(routes):
    return {
        "*": lambda request: (
            routes.get(request.path)
            if request.headers.get("authorization") == AUTHORIZATION
            else Response(status=401)
        )
    }


def test_private_ca_is_trusted_through_ca_file_or_ssl_cert_file(web, find, tmp_path, monkeypatch):
    site = web.site(BASIC_ROUTES)
    assert find(site, ca_file=None).status == "tls_error"
    (tmp_path / "ca.cer").write_bytes(ssl.PEM_cert_to_DER_cert(web.ca_file.read_text()))
    assert find(site, ca_file=tmp_path / "ca.cer").status == "ok"
    monkeypatch.setenv("SSL_CERT_FILE", str(web.ca_file))
    assert find(site, ca_file=None).status == "ok"


def test_self_signed_certificate_is_trusted_as_ca_file(web, find, tmp_path):
    site = web.site(BASIC_ROUTES, port=0, self_signed=True)
    (tmp_path / "nas.pem").write_text(ssl.get_server_certificate(("127.0.0.1", site.port)))
    assert find(site, ca_file=tmp_path / "nas.pem").status == "ok"


@pytest.mark.parametrize("levels", [1, 2])
def test_a_missing_intermediate_is_fetched_once(web, options, levels):
    store, authority = web.site(tls=False), web.authority
    for n in range(levels):
        authority = Authority(f"level {n}", authority, f"{store.url}{n}.cer")
        store.routes[f"/{n}.cer"] = ssl.PEM_cert_to_DER_cert(authority.pem.decode())
    sites = [web.site(BASIC_ROUTES, authority=authority) for _ in range(3)]
    results = faviconcrawl.find_many([site.url for site in sites], **options)
    assert [result.status for result in results] == ["ok"] * 3
    assert len(store.requests) == levels


def test_a_fetched_issuer_must_chain_to_a_trusted_root(web, find):
    store, untrusted_root = web.site(tls=False), Authority("test CA")
    issuers = {
        "self-signed": Authority("own", url=store.url + "0"),
        "self-signed but for the case": Authority("own", url=store.url + "1"),
        "under a root of the same name": Authority("middle", untrusted_root, store.url + "2"),
    }
    case_variant = issuers["self-signed but for the case"]
    signer = SimpleNamespace(name="OWN", key=case_variant.key, url=None)
    case_variant.pem = certificate(
        "own", case_variant.key, signer, x509.BasicConstraints(True, None)
    )
    for n, (name, authority) in enumerate(issuers.items()):
        store.routes[f"/{n}"] = authority.pem
        site = web.site(BASIC_ROUTES, authority=authority)
        assert (find(site).status, site.requests, store.paths[-1]) == ("tls_error", [], f"/{n}"), (
            name
        )


def test_issuer_url_is_subject_to_the_address_guard(web, find, public_address):
    store = web.site(tls=False)
    authority = Authority("middle", web.authority, store.url + "ca")
    store.routes["/ca"] = authority.pem
    site = web.site(BASIC_ROUTES, "www.example.com", address=public_address, authority=authority)
    assert (find(site).status, store.requests) == ("tls_error", [])


def test_system_bundle_is_added_to_certifi_roots(web, find, tmp_path, monkeypatch):
    (system_bundle := tmp_path / "system.pem").write_bytes((system := Authority("system")).pem)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr(
        "ssl.get_default_verify_paths", lambda: SimpleNamespace(cafile=str(system_bundle))
    )
    monkeypatch.setattr("certifi.where", lambda: str(web.ca_file))
    for site in (web.site(BASIC_ROUTES), web.site(BASIC_ROUTES, authority=system)):
        assert find(site, ca_file=None).status == "ok"


def test_only_local_names_get_search_domains(web, options):
    public = web.site(BASIC_ROUTES, "shop.example.com")
    local = web.site(BASIC_ROUTES, "wiki", tls=False)
    web.names.answers["wiki.corp.test"] = web.names.answers.pop("wiki")
    web.names.answers["shop.example.com.corp.test"] = "127.0.0.9"
    for site in (public, local):
        settings = build_setting_arguments(web, FAVICON_ALLOW_NETWORKS="127.0.0.0/8")
        env = {"LOCALDOMAIN": "corp.test", "RES_OPTIONS": "ndots:5"}
        assert run("faviconcrawl", "get", site.url, *settings, env=env).returncode == 0
    assert web.names.queries == ["shop.example.com", "wiki.corp.test"]


def test_cookie_redirect_works_with_the_lenient_client(web, find):
    require_cookie = lambda request: (
        BASIC_ROUTES["/"]
        if request.headers.get("cookie") == "a=1"
        else redirect("/", **{"Set-Cookie": "a=1"})
    )
    site = web.site(BASIC_ROUTES | {"/": require_cookie}, "my_blog.site.test", name="*.site.test")
    assert find(site).icon.data == ICON


def test_insecure_hosts_applies_only_to_matching_hosts(web, find):
    nas, other = (
        web.site(BASIC_ROUTES, host, self_signed=True, name="x.test")
        for host in ("nas.lan.test", "b.test")
    )
    for pattern in ("NAS.lan.test", "*.lan.test", nas.server):
        assert [find(site, insecure_hosts=pattern).status for site in (nas, other)] == [
            "ok",
            "tls_error",
        ]


def test_tls_1_0_requires_legacy_tls_hosts(web, find):
    site = web.site(BASIC_ROUTES, port=0, legacy="ECDHE-ECDSA-AES128-SHA")
    refused = find(site)
    assert refused.status == "tls_error"
    assert "FAVICON_LEGACY_TLS_HOSTS" in refused.detail
    assert find(site, legacy_tls_hosts=site.host).status == "ok"
    assert find(site, legacy_tls_hosts=site.host, ca_file=None).status == "tls_error"


def test_credentials_are_sent_only_to_their_origin(web, find, tmp_path):
    cdn = web.site({"/i.png": ICON})
    site = web.site(
        require_login({"/": page(link("/i.png")), "/i.png": redirect(cdn.url + "i.png")})
    )
    file = tmp_path / "credentials.toml"
    file.write_text(
        f'["{site.origin}"]\nusername = "admin"\npassword = "{SECRET}"\nheaders = {{ X-Key = "k" }}'
    )
    assert find(site, credentials=file).status == "ok"
    assert all(request.headers["x-key"] == "k" for request in site.requests)
    assert not any({"authorization", "x-key"} & request.headers.keys() for request in cdn.requests)


def test_credentials_are_read_from_the_environment(web, find, monkeypatch):
    site = web.site(require_login(BASIC_ROUTES))
    monkeypatch.setenv(
        "FAVICON_CREDENTIALS_JSON",
        json.dumps({site.server: {"username": "admin", "password": SECRET}}),
    )
    assert find(site).status == "ok"


def test_invalid_credentials_error_omits_secrets(find, tmp_path):
    (file := tmp_path / "credentials.toml").write_text(f'["https://a.test"]\npasword = "{SECRET}"')
    with pytest.raises(InputError, match=r"entry for https://a\.test") as error:
        find("a.test", credentials=file)
    assert SECRET not in str(error.value)


def test_seed_password_is_not_sent_after_http_fallback(web, find):
    site = web.site(require_login(BASIC_ROUTES), tls=False)
    assert find(f"admin:{SECRET}@{site.server}").status == "blocked"
    assert not any("authorization" in request.headers for request in site.requests)


def test_rejected_password_is_not_retried(web, dataset):
    site = web.site(require_login(BASIC_ROUTES))
    rows = dataset.list(*(f"https://admin:wrong@{site.server}/{n}" for n in range(5))).crawl()
    assert all(row["status"] == "blocked" and "rejected" in row["detail"] for row in rows)
    assert (
        len([request for request in site.requests if "authorization" in request.headers]) == 2
    )  # robots.txt and a page


def test_no_output_contains_a_password(web, dataset):
    site = web.site(require_login(BASIC_ROUTES))
    seeds = (
        f"https://admin:{SECRET}@{site.server}/",
        f"https://admin:{SECRET}/x@bad.test",
        f"ftp://a:{SECRET}@b.test",
        site.url,
    )
    rows = dataset.list(*seeds).crawl("-L", "DEBUG", FAVICON_WORKERS=2)
    assert [row["status"] for row in rows] == ["ok", "invalid_seed", "invalid_seed", "blocked"]
    assert rows[0]["seed"] == f"https://admin@{site.server}/"
    for content in (dataset.log.encode(), *snapshot(dataset.output).values()):
        assert SECRET.encode() not in content
        assert AUTHORIZATION.encode() not in content


def test_credentials_are_nfc_normalized_and_must_be_strings(web, find, monkeypatch):
    site = web.site({"/favicon.ico": png()})
    entry = {"username": "jo\u0308rg", "password": "x"}
    monkeypatch.setenv("FAVICON_CREDENTIALS_JSON", json.dumps({site.origin: entry}))
    find(site)
    assert site.requests[-1].headers["authorization"] == "Basic asO2cmc6eA=="
    monkeypatch.setenv("FAVICON_CREDENTIALS_JSON", json.dumps({site.origin: {"password": None}}))
    with pytest.raises(ValueError, match="in quotes"):
        find(site)
