//! `ghostswarm serve`.

use std::{
    io::{self, Write},
    net::{TcpListener, ToSocketAddrs},
    time::Instant,
};

use anyhow::{Context, Result};
use clap::Args;
use ghostswarm_net::Secret;
use ghostswarm_protocol::{ConfigError, lock};
use ghostswarm_server::http::CODE_LIFETIME;
use serde_json::json;

use super::{config_watcher::ConfigWatcher, signals::Signals};
use crate::{
    config::{ADMIN, Config, ConfigSources, Server},
    data_dir::{DataDir, ServerInfo},
    instance::Instance,
};

/// Connections that may wait to be accepted, for bursts of clients.
const BACKLOG: u32 = 4096;

#[derive(Args)]
pub struct Serve {
    /// Print the address as JSON
    #[arg(long)]
    json: bool,
    /// Treat the admin key as one person's, so that its chats are remembered without a `user`
    #[arg(long)]
    personal: bool,
}

impl Serve {
    pub async fn run(self, data_dir: DataDir, sources: ConfigSources) -> Result<()> {
        let mut file = ConfigWatcher::new(sources.clone());
        let parse = |bytes: Vec<u8>| {
            sources.parse(&bytes).map(|config| Config { personal_admin: self.personal, ..config })
        };
        let config = parse(file.take()?)?;
        // Raise the limit on open files, because each run holds two sockets. If this fails, the
        // limit stays as it was.
        #[cfg(unix)]
        let _ = rlimit::increase_nofile_limit(u64::MAX);

        let start_lock = data_dir.lock_for_start()?;
        let mut signals = Signals::listen()?;
        let (registration, listener) = (start_lock.register_server()?, listen(&config.server)?);
        let mut instance =
            Instance::start(data_dir.clone(), registration, config, listener).await?;
        start_lock.publish_server_info(&instance.server_info())?;
        instance.state.runtime.store.keep_headroom().await;
        drop(start_lock);
        self.print_banner(&instance, &data_dir);

        while let Some(contents) = file.next(&mut signals).await {
            let applied = contents
                .and_then(parse)
                .map_err(Into::into)
                .and_then(|config| instance.reconfigure(config));
            match &applied {
                Ok(()) => tracing::info!("the config is reloaded"),
                Err(error) => tracing::error!("the old config stays: {error:#}"),
            }
            *lock(&instance.state.config_error) = applied.err().map(|error| format!("{error:#}"));
        }
        tracing::info!("shutting down; unfinished jobs resume at the next start");
        instance.shut_down().await;
        Ok(())
    }

    fn print_banner(&self, instance: &Instance, data_dir: &DataDir) {
        let ServerInfo { url, key: local_key } = instance.server_info();
        let key_file = Some(data_dir.admin_key_file())
            .filter(|file| file.exists() && instance.config.key(ADMIN).is_none());
        // A key that its owner chose may be in use elsewhere too, so the sign-in link only ever
        // gives out a generated key.
        let made = key_file.as_ref().and_then(|_| data_dir.stored_key().ok().flatten());
        let key = made.or_else(|| Secret::new(&local_key).ok());
        let code = key.and_then(|key| instance.state.sign_in.offer(key, Instant::now()).ok());
        let page = code.map_or_else(|| format!("{url}/"), |code| format!("{url}/#code={code}"));
        let banner = if self.json {
            json!({"url": url, "page": page, "docs": format!("{url}/docs"), "key_file": key_file.map(|file| file.display().to_string())}).to_string()
        } else {
            let key = key_file
                .map(|file| format!("\n  Key:             in {}", file.display()))
                .unwrap_or_default();
            let minutes = CODE_LIFETIME.as_secs() / 60;
            format!(
                "ghostswarm is listening on http://{}\n  Web page:        {page} (signs in once, within {minutes} minutes)\n  OpenAI base URL: {url}/v1\n  API reference:   {url}/docs{key}",
                instance.address
            )
        };
        // A server goes on even if nobody reads its output.
        let _ = writeln!(io::stdout(), "{banner}");
    }
}

pub(super) fn listen(Server { host, port, .. }: &Server) -> Result<TcpListener> {
    let addresses = (host.trim_matches(['[', ']']), *port).to_socket_addrs().ok();
    let address = addresses.and_then(|addresses| addresses.min_by_key(|address| address.is_ipv6()));
    let address = address.ok_or_else(|| {
        ConfigError(format!(
            "the host `{host}` is not an address; use 127.0.0.1, or 0.0.0.0 for every interface"
        ))
    })?;
    let bind = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    bind().with_context(|| {
        format!("cannot listen on {address}; choose another with --host or --port")
    })
}
