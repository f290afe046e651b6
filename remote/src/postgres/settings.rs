//! The servers to try, each with all that is needed to connect to it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::SettingsError;
use super::parameters::{self, Parameters, user_file};
use super::tls::{self, Trust, Verify};
use crate::store::variable;

/// With several hosts, a silent one must leave time for the next.
const TIME_FOR_EACH_HOST: Duration = Duration::from_secs(2);

/// One database, on one or more servers.
pub struct Settings {
    pub servers: Vec<Server>,
    pub database: String,
    /// What to call the servers in a message.
    pub name: String,
}

/// One host, and how to connect to it.
pub struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pub connect_timeout: Option<Duration>,
}

/// The parameters, with the user and the database filled in.
struct Given {
    parameters: Parameters,
    user: String,
    database: String,
}

impl Settings {
    pub fn new(url: &str) -> Result<Self, SettingsError> {
        let given = Given::new(parameters::collect(url)?)?;
        let hosts = given.list("host");
        let addresses = given.list("hostaddr");
        let count = hosts.len().max(addresses.len()).max(1);
        let mut servers = Vec::new();
        let mut names = Vec::new();
        for index in 0..count {
            let address = entry(&addresses, index);
            let host = entry(&hosts, index);
            let host = host.or(address).unwrap_or("localhost");
            let port = given.port(index, count)?;
            let mut server = given.server(host, address, port)?;
            if count > 1 {
                server.connect_timeout.get_or_insert(TIME_FOR_EACH_HOST);
            }
            servers.push(server);
            names.push(format!("{}:{port}", host.escape_debug()));
        }
        let name = format!("PostgreSQL at {}", names.join(","));
        Ok(Self {
            servers,
            database: given.database,
            name,
        })
    }
}

/// An entry of a list, unless it is missing or empty.
fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|entry| !entry.is_empty())
}

fn bad_value(name: &'static str, allowed: &'static str) -> SettingsError {
    SettingsError::BadValue { name, allowed }
}

impl Given {
    fn new(parameters: Parameters) -> Result<Self, SettingsError> {
        let login = || variable("USER").or_else(|| variable("USERNAME"));
        let user = parameters
            .get("user")
            .cloned()
            .or_else(login)
            .ok_or(SettingsError::NoUser)?;
        let database = parameters.get("dbname").unwrap_or(&user).clone();
        let given = Self {
            parameters,
            user,
            database,
        };
        if let Some("read-only" | "standby") = given.get("target_session_attrs") {
            let allowed = "one that allows the primary";
            return Err(bad_value("target_session_attrs", allowed));
        }
        if given.get("gssencmode") == Some("require") {
            return Err(bad_value("gssencmode", "disable or prefer"));
        }
        Ok(given)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    fn list(&self, name: &str) -> Vec<&str> {
        self.get(name)
            .map(|list| list.split(',').collect())
            .unwrap_or_default()
    }

    fn port(&self, index: usize, hosts: usize) -> Result<u16, SettingsError> {
        let wrong = || bad_value("port", "a number, or a number for each host");
        let port = match &self.list("port")[..] {
            [] => "",
            [for_all] => for_all,
            ports if ports.len() == hosts => ports[index],
            _ => return Err(wrong()),
        };
        if port.is_empty() {
            Ok(5432)
        } else {
            port.parse().map_err(|_| wrong())
        }
    }

    fn server(
        &self,
        host: &str,
        address: Option<&str>,
        port: u16,
    ) -> Result<Server, SettingsError> {
        let mut config = Config::new();
        config
            .host(host)
            .port(port)
            .user(&self.user)
            .dbname(&self.database);
        config.application_name(self.get("application_name").unwrap_or("keylatch"));
        if let Some(address) = address {
            let address = address.parse();
            config.hostaddr(address.map_err(|_| bad_value("hostaddr", "an IP address"))?);
        }
        if let Some(password) = self.password(host, port) {
            config.password(password);
        }
        if let Some(options) = self.get("options") {
            config.options(options);
        }
        config.channel_binding(match self.get("channel_binding") {
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            None | Some("prefer") => ChannelBinding::Prefer,
            _ => return Err(bad_value("channel_binding", "disable, prefer or require")),
        });
        if self.get("sslnegotiation") == Some("direct") {
            config.ssl_negotiation(SslNegotiation::Direct);
        }
        let (mode, trust) = self.security(address.unwrap_or(host))?;
        config.ssl_mode(mode);
        Ok(Server {
            config,
            tls: tls::connector(&trust, self.identity())?,
            connect_timeout: self.connect_timeout(),
        })
    }

    fn connect_timeout(&self) -> Option<Duration> {
        match self.get("connect_timeout")?.parse().ok()? {
            0 => None,
            seconds => Some(Duration::from_secs(seconds)),
        }
    }

    /// Whether to use TLS, and what to trust. Unlike libpq, keylatch verifies a server off loopback
    /// unless it is told not to.
    fn security(&self, host: &str) -> Result<(SslMode, Trust), SettingsError> {
        let wants_system = self.get("sslrootcert") == Some("system");
        let roots = self
            .file("sslrootcert", ".postgresql/root.crt")
            .filter(|_| !wants_system);
        let is_loopback = host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback());
        let is_local = (host == "localhost" || is_loopback) && !wants_system;
        let default_mode = if is_local { "prefer" } else { "verify-full" };
        let (mode, verify) = match self.get("sslmode").unwrap_or(default_mode) {
            _ if host.starts_with('/') => (SslMode::Disable, Verify::Nothing),
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
            "require" if roots.is_none() && !wants_system => (SslMode::Require, Verify::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Verify::Issuer),
            "verify-full" => (SslMode::Require, Verify::IssuerAndName),
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(bad_value("sslmode", modes));
            }
        };
        let has_said_nothing = self.get("sslmode").is_none() && self.get("sslrootcert").is_none();
        let has_system_roots = roots.is_none() || has_said_nothing;
        let trust = Trust {
            verify,
            roots,
            has_system_roots,
        };
        Ok((mode, trust))
    }

    /// The files of the client's certificate and its key.
    fn identity(&self) -> Option<(PathBuf, PathBuf)> {
        let certificate = self.file("sslcert", ".postgresql/postgresql.crt")?;
        let key = self.file("sslkey", ".postgresql/postgresql.key")?;
        Some((certificate, key))
    }

    /// The file that a parameter names, or else the user's default one if that exists.
    fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        let existing = || user_file(default).filter(|path| path.is_file());
        self.get(name).map(PathBuf::from).or_else(existing)
    }

    fn password(&self, host: &str, port: u16) -> Option<String> {
        if let Some(password) = self.get("password") {
            return Some(password.into());
        }
        let text = std::fs::read_to_string(self.file("passfile", ".pgpass")?).ok()?;
        let host = if host.starts_with('/') {
            "localhost"
        } else {
            host
        };
        let wanted = [host, &port.to_string(), &self.database, &self.user];
        for line in text.trim_start_matches('\u{feff}').lines() {
            let fields = fields_of(line);
            let fits = |(field, wanted): (&String, &str)| field == "*" || field == wanted;
            if fields.iter().zip(wanted).all(fits)
                && let Some(password) = fields.get(4)
            {
                return Some(password.clone());
            }
        }
        None
    }
}

/// A line of a password file is `host:port:database:user:password`, and `\` escapes.
fn fields_of(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
