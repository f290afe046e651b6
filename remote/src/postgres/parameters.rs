//! The connection parameters, from where libpq takes them: the URL, then a service file, then the `PG*`
//! variables.

use std::collections::HashMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::error::SettingsError;
use crate::store::variable;

/// Values by libpq's names. Several hosts or ports are one value, with commas.
pub type Parameters = HashMap<String, String>;

/// The parameters that count, each with the variable that stands in for it.
const USED: [(&str, &str); 19] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("dbname", "PGDATABASE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// Parameters of libpq, lib/pq, Prisma and SQLAlchemy that change neither the database nor how safe it is.
const IGNORED: &str = "client_encoding fallback_application_name keepalives keepalives_count \
    keepalives_idle keepalives_interval load_balance_hosts sslcompression sslsni tcp_user_timeout \
    connection_limit max_connection_lifetime max_idle_connection_lifetime pgbouncer pool_timeout schema \
    socket_timeout statement_cache_size async_fallback prepared_statement_cache_size \
    binary_parameters disable_prepared_binary_result search_path";

/// Variables that ask for a check which keylatch cannot make.
const UNSUPPORTED: [&str; 7] = [
    "PGREQUIREAUTH",
    "PGREQUIREPEER",
    "PGREQUIRESSL",
    "PGSSLCERTMODE",
    "PGSSLCRL",
    "PGSSLCRLDIR",
    "PGSSLMINPROTOCOLVERSION",
];

pub fn is_url(url: &str) -> bool {
    after_scheme(url).is_some()
}

/// The URL without its user, password and parameters.
pub fn describe(url: &str) -> Option<String> {
    let parameters = collect(url).ok()?;
    let get = |name: &str| parameters.get(name).map_or("", String::as_str);
    let host = get("host").escape_debug();
    let database = get("dbname").escape_debug();
    match get("port") {
        "" => Some(format!("postgres://{host}/{database}")),
        port => Some(format!("postgres://{host}:{port}/{database}")),
    }
}

/// The parameters from every source.
pub fn collect(url: &str) -> Result<Parameters, SettingsError> {
    for name in UNSUPPORTED {
        if variable(name).is_some() {
            return Err(SettingsError::Unsupported(name.into()));
        }
    }
    let mut parameters = Parameters::new();
    let rest = after_scheme(url).ok_or(SettingsError::Unreadable)?;
    let given = if let Some(settings) = rest.strip_prefix("?as_backend=true") {
        // This is the default of Terraform's driver.
        parameters.insert("sslmode".into(), "require".into());
        from_backend(settings)?
    } else if rest.is_empty() {
        from_backend("")?
    } else {
        from_url(url)?
    };
    for (name, source) in USED {
        if let Some(value) = variable(source) {
            parameters.insert(name.to_owned(), value);
        }
    }
    if let Some(service) = given.get("service").or(parameters.get("service")) {
        parameters.extend(from_service(service)?);
    }
    parameters.extend(given);
    Ok(parameters)
}

/// Reads the connection string of Terraform's backend: that in its settings, or else `PG_CONN_STR`.
fn from_backend(settings: &str) -> Result<Parameters, SettingsError> {
    let mut text = variable("PG_CONN_STR").unwrap_or_default();
    for (name, value) in url::form_urlencoded::parse(settings.as_bytes()) {
        if name != "conn_str" {
            return Err(SettingsError::Unsupported(name.escape_debug().to_string()));
        }
        text = value.into_owned();
    }
    if is_url(&text) {
        from_url(&text)
    } else {
        from_pairs(&text)
    }
}

/// The rest of a PostgreSQL URL. SQLAlchemy names its driver in the scheme, as in `postgresql+psycopg`.
fn after_scheme(url: &str) -> Option<&str> {
    let (scheme, rest) = url.trim().split_once("://")?;
    let name = scheme.split('+').next()?.to_ascii_lowercase();
    (name == "postgres" || name == "postgresql").then_some(rest)
}

/// Reads a URL. A general parser will not do, since libpq allows several hosts.
fn from_url(url: &str) -> Result<Parameters, SettingsError> {
    let rest = after_scheme(url).ok_or(SettingsError::Unreadable)?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    // A `/` or a `?` in a password cuts the URL short there, and the rest must not be shown.
    let has_stray_at =
        database.contains('@') || query.split('=').next().unwrap_or("").contains('@');
    if login.is_empty() && has_stray_at {
        return Err(SettingsError::Unreadable);
    }

    let mut parameters = Parameters::new();
    set_addresses(&mut parameters, &decode(addresses))?;
    for (name, value) in [("user", user), ("password", password), ("dbname", database)] {
        set(&mut parameters, name, &decode(value))?;
    }
    // SQLAlchemy repeats `host`, and may give each a port.
    let mut hosts = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').unwrap_or((pair, "")) {
            ("host", host) => hosts.push(decode(host)),
            (name, value) => set(&mut parameters, name, &decode(value))?,
        }
    }
    set_addresses(&mut parameters, &hosts.join(","))?;
    Ok(parameters)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Each address is `host`, `host:port` or `[ipv6]:port`.
fn set_addresses(parameters: &mut Parameters, addresses: &str) -> Result<(), SettingsError> {
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for address in addresses.split(',') {
        let is_bare = address.starts_with('/') || address.parse::<std::net::Ipv6Addr>().is_ok();
        let has_port = !is_bare && !address.ends_with(']');
        let (host, port) = match address.rsplit_once(':') {
            Some(both) if has_port => both,
            _ => (address, ""),
        };
        if !port.is_empty() && port.parse::<u16>().is_err() {
            return Err(SettingsError::Unreadable);
        }
        hosts.push(host.trim_matches(['[', ']']));
        ports.push(port);
    }
    if ports.iter().any(|port| !port.is_empty()) {
        set(parameters, "port", &ports.join(","))?;
    }
    set(parameters, "host", &hosts.join(","))
}

fn from_pairs(text: &str) -> Result<Parameters, SettingsError> {
    let mut parameters = Parameters::new();
    for pair in shell_words::split(text).map_err(|_| SettingsError::ConnectionString)? {
        let (name, value) = pair
            .split_once('=')
            .ok_or(SettingsError::ConnectionString)?;
        set(&mut parameters, name, value)?;
    }
    Ok(parameters)
}

fn from_service(service: &str) -> Result<Parameters, SettingsError> {
    let own = variable("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| user_file(".pg_service.conf"));
    let system = variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
    let files = own
        .into_iter()
        .chain([PathBuf::from(system).join("pg_service.conf")]);
    for path in files.filter(|path| path.is_file()) {
        let literally = ini::ParseOption {
            enabled_quote: false,
            enabled_escape: false,
            ..Default::default()
        };
        let file =
            ini::Ini::load_from_file_opt(&path, literally).map_err(|why| SettingsError::File {
                path,
                why: why.into(),
            })?;
        let Some(section) = file.section(Some(service)) else {
            continue;
        };
        let mut parameters = Parameters::new();
        for (name, value) in section {
            set(&mut parameters, name, value)?;
        }
        return Ok(parameters);
    }
    Err(SettingsError::NoService(service.into()))
}

/// One of libpq's files for this user. Windows has them all in one folder, and under other names.
pub fn user_file(name: &str) -> Option<PathBuf> {
    if !cfg!(windows) {
        return Some(std::env::home_dir()?.join(name));
    }
    let name = name
        .trim_start_matches(".postgresql/")
        .replace(".pgpass", "pgpass.conf");
    let folder = PathBuf::from(variable("APPDATA")?).join("postgresql");
    Some(folder.join(name))
}

/// Sets a parameter under libpq's name for it. An empty value counts as not given.
fn set(parameters: &mut Parameters, name: &str, value: &str) -> Result<(), SettingsError> {
    let (name, value) = match (name, value) {
        ("ssl", "true") => ("sslmode", "require"),
        ("ssl", mode) => ("sslmode", mode),
        ("sslaccept", "strict") => ("sslmode", "verify-full"),
        other => other,
    };
    if value.is_empty() || IGNORED.split_whitespace().any(|ignored| ignored == name) {
        return Ok(());
    }
    if !USED.iter().any(|(used, _)| *used == name) {
        return Err(SettingsError::Unsupported(name.escape_debug().to_string()));
    }
    parameters.insert(name.into(), value.into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        let mut pairs = Vec::from_iter(
            from_url(url)
                .unwrap()
                .iter()
                .map(|(a, b)| format!("{a}={b}")),
        );
        pairs.sort();
        pairs.join(" ")
    }

    #[test]
    fn urls_as_other_tools_write_them() {
        assert_eq!(
            read("postgres://a:1,[::1],b:3/db"),
            "dbname=db host=a,::1,b port=1,,3"
        );
        assert_eq!(
            read("postgresql+psycopg://me:p%40@/?host=a:1&host=b:2"),
            "host=a,b password=p@ port=1,2 user=me"
        );
        assert_eq!(
            read("postgresql://%2Frun%2Fpg/db?schema=public&pgbouncer=true"),
            "dbname=db host=/run/pg"
        );
        assert_eq!(
            read("postgres://a?ssl=true&user=me@corp"),
            "host=a sslmode=require user=me@corp"
        );
    }

    #[test]
    fn a_password_that_cuts_the_url_short_is_not_shown() {
        for password in ["a/secret", "12/secret", "12?secret", "secret?x=y"] {
            let error = from_url(&format!("postgres://me:{password}@host/db")).unwrap_err();
            assert!(matches!(error, SettingsError::Unreadable), "{password}");
        }
    }
}
