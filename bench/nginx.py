"""Generate the configuration of the nginx server that hosts all simulated sites."""

from pathlib import Path

from bench import hosting
from bench.access_log import LOG_FORMAT
from bench.certificates import CertificateAuthority
from bench.sites import CDN_HOSTS, SiteSpec

SITES_PER_CERTIFICATE = 10

# Delay a 429 or 503 response by the same latency as any other response.
_REJECTION_CONFIG = """
    error_page 429 = @refused;
    location @refused { echo_sleep $wait; echo_exec @refusal; }
    location @refusal {
        add_header Retry-After $retry_after always;
        if ($refusal_status = 503) { return 503; }
        return 429;
    }"""


def write_nginx_config(directory: Path, specs: dict[str, SiteSpec], *, is_crowded: bool) -> None:
    """Write nginx.conf, site.conf, ca.pem and the certificates. Delays are in delay.conf."""
    authority = CertificateAuthority()
    (directory / "ca.pem").write_bytes(authority.build_ca_bundle())
    (directory / "certs").mkdir()
    domains = list(specs)
    host_groups = [[*CDN_HOSTS, hosting.RATE_LIMITED_CDN_HOST]] + [
        [
            prefix + domain
            for domain in domains[start : start + SITES_PER_CERTIFICATE]
            for prefix in ("", "www.")
        ]
        for start in range(0, len(domains), SITES_PER_CERTIFICATE)
    ]
    server_blocks = []
    for index, hosts in enumerate(host_groups):
        pem_path = directory / "certs" / f"{index}.pem"
        pem_path.write_bytes(authority.issue_chain(hosts))
        server_blocks.append(
            f"server {{ listen 443 ssl{' backlog=8192' * (index == 0)};"
            f" server_name {' '.join(hosts)};"
            f" ssl_certificate {pem_path}; ssl_certificate_key {pem_path}; include site.conf; }}"
        )
    unresponsive_host_delays = " ".join(
        f".{domain} 600;" for domain, spec in specs.items() if spec["fate"] == "silent_http"
    )
    latencies = " ".join(
        f".{domain} {spec['latency']};" for domain, spec in specs.items() if spec["latency"] != 1
    )
    limit_config, rejection_config = (
        (_build_limit_config(), _REJECTION_CONFIG) if is_crowded else ("", "")
    )
    (directory / "site.conf").write_text(f"""
        {rejection_config}
        location / {{ echo_sleep $wait; echo_exec @answer; }}
        location @answer {{
            if (-d {directory}/www/www.$host) {{ return 301 https://www.$host$request_uri; }}
            if (!-d {directory}/www/$host) {{ return 301 https://$apex$request_uri; }}
            root {directory}/www/$host; gzip_static always; gunzip on;
            rewrite ^/$ /index.html break;
        }}""")
    (directory / "nginx.conf").write_text(f"""
        load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
        daemon off; user root; pid {directory}/nginx.pid; error_log {directory}/error.log crit;
        worker_rlimit_nofile 19000; worker_shutdown_timeout 1s;
        events {{ worker_connections 18000; }}
        http {{
            include /etc/nginx/mime.types; types {{ application/manifest+json webmanifest; }}
            server_names_hash_max_size 1048576; map_hash_max_size 65536;
            ssl_protocols TLSv1.2 TLSv1.3; keepalive_timeout 15s;
            log_format brief '{LOG_FORMAT}';
            access_log {directory}/access.log brief buffer=64k;
            include delay.conf;
            {limit_config}
            map $host $latency {{ hostnames; default 1.0; {latencies} }}
            map $host $wait {{ hostnames; default $delay; {unresponsive_host_delays} }}
            map $host $apex {{ ~^www\\.(.+) $1; }}
            server {{
                listen 80 backlog=8192;
                {rejection_config}
                location / {{ echo_sleep $wait; echo_exec @secure; }}
                location @secure {{ return 301 https://$host$request_uri; }}
            }}
            {chr(10).join(server_blocks)}
        }}""")


def _build_limit_config() -> str:
    """Return the directives that enforce the limits of the shared servers.

    nginx does not count a request whose key is empty, so each zone applies to one address.
    """
    lines = ["limit_conn_status 429; limit_req_status 429;"]
    for index, server in enumerate(hosting.SHARED_SERVERS):
        zone = f"server{index}"
        lines.append(f"map $server_addr ${zone} {{ {server.address} 1; }}")
        if server.max_concurrent_requests:
            lines.append(f"limit_conn_zone ${zone} zone={zone}_at_once:64k;")
            lines.append(f"limit_conn {zone}_at_once {server.max_concurrent_requests};")
        if rate := server.max_requests_per_second:
            lines.append(f"limit_req_zone ${zone} zone={zone}_rate:64k rate={rate}r/s;")
            lines.append(f"limit_req zone={zone}_rate burst={rate} nodelay;")
    statuses = " ".join(
        f"{server.address} {server.rejection_status};" for server in hosting.SHARED_SERVERS
    )
    retry_after_values = " ".join(
        f"{server.address} {server.retry_after_seconds};"
        for server in hosting.SHARED_SERVERS
        if server.retry_after_seconds
    )
    lines.append(f"map $server_addr $refusal_status {{ {statuses} }}")
    lines.append(f"map $server_addr $retry_after {{ {retry_after_values} }}")
    return "\n".join(lines)


def write_delay_config(directory: Path, rtt_seconds: float) -> None:
    """Write delay.conf. A connection's first response takes three round trips: TCP, TLS, HTTP."""
    delays = " ".join(
        f"{multiplier}x{round_trips} {multiplier * round_trips * rtt_seconds:.3f};"
        for multiplier in hosting.LATENCY_WEIGHTS
        for round_trips in (1, 3)
    )
    (directory / "delay.conf").write_text(f"""
        map $connection_requests $trips {{ 1 3; default 1; }}
        map "${{latency}}x$trips" $delay {{ {delays} }}""")
