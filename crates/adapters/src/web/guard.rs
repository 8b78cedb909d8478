//! The guard against server-side request forgery. It keeps requests to URLs that a model or a
//! client chose away from this machine and its network. A name is checked inside the client's
//! resolver, so the addresses that were checked are the ones connected to, whatever the name would
//! resolve to a moment later.
//!
//! A name is checked inside the client's resolver, so the addresses that were checked are the ones
//! connected to, whatever the name would resolve to a moment later.

use std::{
    error::Error,
    iter::successors,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use ghostswarm_net as net;
use reqwest::{
    Client, Method, RequestBuilder, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use tokio::{net::lookup_host, sync::OnceCell, task::spawn_blocking, time::timeout};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Guard {
    allowed: Vec<AllowedHost>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("only http and https URLs can be used, not `{0}:`")]
    Scheme(String),
    #[error("{host} is refused: it is {kind} address. To allow it, add it to `web.allow_hosts`")]
    NotPublic { host: String, kind: &'static str },
}

/// Which addresses a URL's host may resolve to.
#[derive(Clone, Copy, Debug, PartialEq)]
enum AddressPolicy {
    Public,
    Any,
}

impl Guard {
    /// Each entry is `host` or `host:port`. One that is neither allows nothing.
    pub fn new(allowed_hosts: &[String]) -> Self {
        let allowed = allowed_hosts.iter().filter_map(|entry| {
            AllowedHost::parse(entry)
                .inspect_err(|why| tracing::warn!("web.allow_hosts: {why}"))
                .ok()
        });
        Self { allowed: allowed.collect() }
    }

    /// Builds a request that uses no proxy and follows no redirect, so call this again for each
    /// hop. Pass an error from sending it to [`cause`].
    pub async fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder, String> {
        let policy = self.check(url).map_err(|refusal| refusal.to_string())?;
        Ok(client(url, policy).await?.request(method, url.clone()))
    }

    /// Refuses ahead of time what a request would be refused for. A name that does not resolve
    /// soon passes, since it may later.
    pub async fn validate(&self, url: &Url) -> Result<(), Refusal> {
        if self.check(url)? == AddressPolicy::Any {
            return Ok(());
        }
        let found = timeout(LOOKUP_TIMEOUT, lookup_host((host_of(url), 0))).await;
        check_addresses(host_of(url), found.into_iter().flatten().flatten().map(|found| found.ip()))
    }

    fn check(&self, url: &Url) -> Result<AddressPolicy, Refusal> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Refusal::Scheme(url.scheme().to_owned()));
        }
        if self.allowed.iter().any(|allowed| allowed.matches(url)) {
            return Ok(AddressPolicy::Any);
        }
        // A literal never reaches the resolver. `Url` has already put octal and the like in the
        // usual form.
        let host = url.host_str().unwrap_or_default();
        check_addresses(host, host.trim_matches(['[', ']']).parse())?;
        Ok(AddressPolicy::Public)
    }
}

/// Explains why a guarded request could not be sent.
pub fn cause(url: &Url, error: reqwest::Error) -> String {
    let refusal = successors(error.source(), |error| (*error).source())
        .find_map(|error| error.downcast_ref::<Refusal>());
    match refusal {
        Some(refusal) => refusal.to_string(),
        None => format!("{} cannot be reached: {}", net::address(url), net::cause(error)),
    }
}

/// An entry of `web.allow_hosts`.
pub struct AllowedHost {
    host: String,
    port: Option<u16>,
}

impl AllowedHost {
    pub fn parse(entry: &str) -> Result<Self, String> {
        let bad =
            || format!("`{entry}` is not a host; write it like \"wiki.lan\" or \"10.0.0.5:8080\"");
        let (host, port) = match entry.rsplit_once(':') {
            _ if entry.parse::<Ipv6Addr>().is_ok() => (format!("[{entry}]"), None),
            Some((host, port)) if !entry.ends_with(']') => {
                (host.to_owned(), Some(port.parse().map_err(|_| bad())?))
            }
            _ => (entry.to_owned(), None),
        };
        // With a port added, anything that follows the host makes this fail.
        let url = Url::parse(&format!("http://{host}:1")).map_err(|_| bad())?;
        if url.port() != Some(1) || entry.contains(['/', '@', '*']) {
            return Err(bad());
        }
        Ok(Self { host: host_of(&url).to_owned(), port })
    }

    fn matches(&self, url: &Url) -> bool {
        self.host == host_of(url)
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

/// Returns a shared client. Clients are built at first use and on a blocking thread, because the
/// system's certificates are slow to load. They keep no idle connection, so every thread can share
/// them and visited hosts do not pile up.
async fn client(url: &Url, policy: AddressPolicy) -> Result<&'static Client, String> {
    static CLIENTS: [[OnceCell<Client>; 2]; 2] =
        [const { [const { OnceCell::const_new() }; 2] }; 2];
    let tls = url.scheme() == "https";
    let build = || async {
        let builder = net::builder(url).no_proxy().redirect(Policy::none());
        let builder = builder.pool_max_idle_per_host(0);
        let builder = if tls { builder } else { builder.tls_certs_only([]) };
        let builder =
            if policy == AddressPolicy::Any { builder } else { builder.dns_resolver(PublicOnly) };
        let built = spawn_blocking(|| builder.build()).await.map_err(|error| error.to_string())?;
        built.map_err(net::cause)
    };
    CLIENTS[policy as usize][usize::from(tls)].get_or_try_init(build).await
}

struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<SocketAddr> = lookup_host((name.as_str(), 0)).await?.collect();
            check_addresses(name.as_str(), found.iter().map(SocketAddr::ip))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

fn check_addresses(host: &str, addresses: impl IntoIterator<Item = IpAddr>) -> Result<(), Refusal> {
    let kind = addresses.into_iter().find_map(|address| match address {
        IpAddr::V4(address) => special_v4(address),
        IpAddr::V6(address) => special_v6(address),
    });
    kind.map_or(Ok(()), |kind| Err(Refusal::NotPublic { host: host.to_owned(), kind }))
}

/// Names the kind of an address that is not on the public internet. Returns `None` for a public
/// address.
fn special_v4(address: Ipv4Addr) -> Option<&'static str> {
    Some(match address.octets() {
        [0, ..] => "an unspecified",
        [127, ..] => "a loopback",
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => "a private",
        [169, 254, ..] => "a link-local",
        [100, 64..=127, ..] => "a carrier-grade NAT",
        [224..=239, ..] => "a multicast",
        // Azure serves a machine's own settings here, from a public range.
        [168, 63, 129, 16] => "a cloud host's internal",
        [192, 0, 0 | 2, _] | [198, 18 | 19, ..] | [198, 51, 100, _] | [203, 0, 113, _] => {
            "a reserved"
        }
        [240..=255, ..] => "a reserved",
        _ => return None,
    })
}

fn special_v6(address: Ipv6Addr) -> Option<&'static str> {
    let embedded =
        |high: u16, low: u16| special_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0] => Some("an unspecified"),
        [0, 0, 0, 0, 0, 0, 0, 1] => Some("a loopback"),
        [0xfc00..=0xfdff, ..] => Some("a private"),
        [0xfe80..=0xfebf, ..] => Some("a link-local"),
        [0xff00..=0xffff, ..] => Some("a multicast"),
        // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => embedded(high, low),
        // Teredo and other protocols' ranges, and those kept for documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Some("a reserved"),
        // An ISATAP tunnel.
        [0x2000..=0x3fff, _, _, _, 0 | 0x200, 0x5efe, high, low] => embedded(high, low),
        [0x2000..=0x3fff, ..] => None,
        _ => Some("a reserved"),
    }
}

/// These tests call plain functions only. None resolves a name or opens a connection.
#[cfg(test)]
mod tests {
    use super::*;

    fn check(allowed: &[&str], url: &str) -> Result<AddressPolicy, Refusal> {
        let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
        Guard::new(&allowed).check(&url.parse().unwrap())
    }

    #[test]
    fn a_non_public_address_is_refused_however_it_is_written() {
        for (kind, hosts) in [
            (
                "a loopback",
                "127.0.0.1 127.9.9.9 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. [::1]",
            ),
            ("a loopback", "[::ffff:127.0.0.1] [64:ff9b::7f00:1] [2002:7f00:1::] a.org@127.0.0.1"),
            ("a private", "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 [fc00::1] [fdff::1]"),
            ("a private", "[::ffff:10.0.0.1] [2002:c0a8:101::1] [2600::5efe:10.0.0.1]"),
            ("a link-local", "169.254.0.1 [fe80::1] [::ffff:169.254.0.1]"),
            ("a carrier-grade NAT", "100.64.0.0 100.127.255.255"),
            ("an unspecified", "0 0.0.0.0 0.1.2.3 [::]"),
            ("a multicast", "224.0.0.1 239.255.255.255 [ff02::1]"),
            ("a reserved", "255.255.255.255 192.0.0.1 198.18.0.1 [::10.0.0.1] [::ffff:0:a00:1]"),
            ("a reserved", "[2001::1] [2001:db8::1] [64:ff9b:1::1] [fec0::1]"),
        ] {
            for host in hosts.split(' ') {
                let refusal = check(&[], &format!("http://{host}/")).expect_err(host).to_string();
                assert!(refusal.contains(kind) && refusal.contains("web.allow_hosts"), "{refusal}");
            }
        }
    }

    #[test]
    fn the_public_neighbours_of_non_public_ranges_pass() {
        let hosts = "11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 223.255.255.255 \
                     [2600::1] [::ffff:11.0.0.1] [64:ff9b::b00:1] example.org";
        for host in hosts.split(' ') {
            assert_eq!(
                check(&[], &format!("https://{host}/")),
                Ok(AddressPolicy::Public),
                "{host}"
            );
        }
    }

    #[test]
    fn one_private_address_among_a_names_public_ones_refuses_it() {
        let addresses = ["11.0.0.1", "10.0.0.1"].map(|address| address.parse().unwrap());
        assert!(check_addresses("mixed.example", addresses).is_err());
    }

    #[test]
    fn an_entry_allows_its_host_and_port_and_no_other() {
        let allowed = ["Wiki.Lan", "10.0.0.5:80", "::1", "[fd00::1]:8080"];
        for url in
            ["https://wiki.lan.:9", "http://10.0.0.5", "http://[::1]:9", "http://[fd00::1]:8080"]
        {
            assert_eq!(check(&allowed, url), Ok(AddressPolicy::Any), "{url}");
        }
        for url in [
            "http://a.wiki.lan",
            "https://10.0.0.5",
            "http://wiki.lan@10.0.0.6",
            "http://[fd00::1]",
        ] {
            assert_ne!(check(&allowed, url), Ok(AddressPolicy::Any), "{url}");
        }
    }

    #[test]
    fn an_entry_that_is_not_a_host_is_explained() {
        for entry in ["", "*", "http://wiki.lan", "10.0.0.0/8", "a:b", "a:1:2", "a@b", "a?b", "a b"]
        {
            assert!(AllowedHost::parse(entry).is_err(), "{entry}");
        }
    }

    #[test]
    fn other_schemes_are_refused_even_for_an_allowed_host() {
        for url in ["file:///notes.txt", "ftp://wiki.lan/", "data:text/plain,hello"] {
            assert!(matches!(check(&["wiki.lan"], url), Err(Refusal::Scheme(_))), "{url}");
        }
    }
}
