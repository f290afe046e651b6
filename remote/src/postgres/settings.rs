//! Connection settings, from where libpq takes them: the URL, then the `PG*` variables, then `.pgpass`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;

use keylatch::backend::BackendError;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use super::tls::{self, Verify};
use crate::store::{refused, variable};

/// Each parameter of a URL, and the variable that stands in for it.
const PARAMETERS: [(&str, &str); 14] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

pub struct Settings {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// What to call the database in a message.
    pub name: String,
}

impl Settings {
    pub fn new(url: &Url) -> Result<Self, BackendError> {
        let values = parameters(url)?;
        let get = |name: &str| values.get(name).map(String::as_str);
        let host = get("host").unwrap_or("localhost");
        let port: u16 = get("port")
            .unwrap_or("5432")
            .parse()
            .map_err(|_| refused("the port of PostgreSQL must be a number"))?;
        let user = get("user")
            .map(String::from)
            .or_else(|| variable("USER"))
            .or_else(|| variable("USERNAME"));
        let user =
            user.ok_or_else(|| refused("name a PostgreSQL user, in the URL or in PGUSER"))?;
        let database = get("dbname").unwrap_or(&user);

        let mut config = Config::new();
        config
            .host(host)
            .port(port)
            .user(&user)
            .dbname(database)
            .application_name(get("application_name").unwrap_or("keylatch"));
        let from_file = || {
            password_from_file(
                get("passfile"),
                [
                    if host.starts_with('/') { "localhost" } else { host },
                    &port.to_string(),
                    database,
                    &user,
                ],
            )
        };
        get("password")
            .map(String::from)
            .or_else(from_file)
            .map(|password| config.password(password));
        get("options").map(|options| config.options(options));
        let timeout = get("connect_timeout")
            .and_then(|seconds| seconds.parse().ok())
            .filter(|seconds| *seconds > 0);
        timeout.map(|seconds| config.connect_timeout(std::time::Duration::from_secs(seconds)));
        config.channel_binding(match get("channel_binding") {
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            _ => ChannelBinding::Prefer,
        });

        let is_local = host.starts_with('/')
            || host == "localhost"
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let roots = get("sslrootcert");
        let (mode, verify) =
            match get("sslmode").unwrap_or(if is_local { "prefer" } else { "verify-full" }) {
                _ if host.starts_with('/') => (SslMode::Disable, Verify::Nothing),
                "disable" => (SslMode::Disable, Verify::Nothing),
                "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
                "require" if roots.is_none() => (SslMode::Require, Verify::Nothing),
                "require" | "verify-ca" => (SslMode::Require, Verify::Issuer),
                "verify-full" => (SslMode::Require, Verify::IssuerAndName),
                _ => {
                    return Err(refused(
                        "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
                    ));
                }
            };
        config.ssl_mode(mode);
        let tls =
            tls::connector(verify, roots, get("sslcert").zip(get("sslkey"))).map_err(refused)?;
        Ok(Self { config, tls, name: format!("PostgreSQL at {}:{port}", host.escape_debug()) })
    }
}

fn parameters(url: &Url) -> Result<HashMap<String, String>, BackendError> {
    // A `/`, `?` or `#` in a password cuts the URL short there, and the rest must not be shown.
    if url.fragment().is_some()
        || (url.password().is_none()
            && url[url::Position::BeforePath..].contains('@')
            && url.username().is_empty()
            && url.port().is_some())
    {
        return Err(refused(
            "the PostgreSQL URL cannot be read; percent-encode any / ? # or @ in its password",
        ));
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let port = url.port().map(|port| port.to_string()).unwrap_or_default();
    let parts = [
        ("host", url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
        ("port", &port),
        ("user", url.username()),
        ("password", url.password().unwrap_or_default()),
        ("dbname", url.path().trim_start_matches('/')),
    ];
    // Not `query_pairs`, which would read a `+` as a space.
    let query = url
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut values: HashMap<_, _> = PARAMETERS
        .iter()
        .filter_map(|(name, source)| Some((name.to_string(), variable(source)?)))
        .collect();
    for (name, value) in parts.into_iter().chain(query).filter(|(_, value)| !value.is_empty()) {
        if !PARAMETERS.iter().any(|(known, _)| *known == name) {
            let known = PARAMETERS.map(|(known, _)| known).join(", ");
            return Err(refused(format!(
                "the PostgreSQL URL has a parameter that keylatch does not know; use {known}"
            )));
        }
        values.insert(name.into(), decode(value));
    }
    Ok(values)
}

/// Each line is `host:port:database:user:password`. `*` matches anything, and `\` escapes.
fn password_from_file(path: Option<&str>, wanted: [&str; 4]) -> Option<String> {
    let default = || match cfg!(windows) {
        true => Some(PathBuf::from(variable("APPDATA")?).join("postgresql/pgpass.conf")),
        false => Some(std::env::home_dir()?.join(".pgpass")),
    };
    let text = std::fs::read_to_string(path.map(PathBuf::from).or_else(default)?).ok()?;
    text.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                other => fields.last_mut()?.push(other),
            }
        }
        let matches =
            fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.get(4).filter(|_| matches).cloned()
    })
}
