//! Builds the config from flags, variables, the file and defaults, in that order of precedence.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use ghostswarm_net::Secret;
use ghostswarm_protocol::{ConfigError, text};
use ghostswarm_providers::BaseUrl;
use toml::Spanned;

use super::{
    circadian::CircadianTable,
    file::{File, Swarm},
    keys::{ADMIN, Key},
    memory::MemoryTable,
    nodes::{Node, NodeTable},
    providers,
    resolved::Config,
    tools::{SandboxTable, WebTable},
};

const UPSTREAM_KEY_VARIABLE: &str = "GHOST_UPSTREAM_KEY";
const MAX_FILE_BYTES: u64 = 4_000_000;

/// The path of the config file, and the flags and variables that override it.
#[derive(Clone, Debug, Default)]
pub struct ConfigSources {
    pub file: PathBuf,
    /// Whether a missing file is an error, as it is when the user named the file.
    pub file_required: bool,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub upstream_url: Option<String>,
    pub model: Option<String>,
    pub api_key: Option<Secret>,
}

impl ConfigSources {
    /// Reads the file. Returns `None` if it is missing and not required.
    pub fn read(&self) -> Result<Option<Vec<u8>>, ConfigError> {
        let problem = |why: String| ConfigError(format!("{}: {why}", self.file.display()));
        match fs::metadata(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.file_required => {
                Ok(None)
            }
            Ok(file) if file.len() > MAX_FILE_BYTES => {
                Err(problem(format!("a config file may have at most {MAX_FILE_BYTES} bytes")))
            }
            _ => fs::read(&self.file)
                .map(Some)
                .map_err(|error| problem(format!("cannot read the config: {error}"))),
        }
    }

    pub fn load(&self) -> Result<Config, ConfigError> {
        self.parse(&self.read()?.unwrap_or_default())
    }

    pub fn parse(&self, bytes: &[u8]) -> Result<Config, ConfigError> {
        let text = text::decode(bytes, None)
            .map_err(|error| ConfigError(format!("{} {error}", self.file.display())))?;
        // An error gives the line's number but never its text, which may hold a key.
        let at = |offset: usize, why: &str| {
            ConfigError(format!("{}:{}: {why}", self.file.display(), text::line_at(&text, offset)))
        };
        let file = toml::Deserializer::parse(&text)
            .map_err(|error| at(error.span().unwrap_or_default().start, error.message()))?;
        let file: File = serde_path_to_error::deserialize(file).map_err(|error| {
            let path = error.path().to_string().replace(".$__serde_spanned_private_value", "");
            let why = format!("in `{path}`: {}", text::with_suggestion(error.inner().message()));
            at(error.inner().span().unwrap_or_default().start, &why)
        })?;

        let mut config = self.resolve(file).map_err(|(start, why)| at(start, &why))?;
        self.apply_flags(&mut config).map_err(ConfigError)?;
        config.builtin.model =
            self.model_folder(&config.builtin.model).unwrap_or(config.builtin.model);
        config.speech.whisper =
            self.model_folder(&config.speech.whisper).unwrap_or(config.speech.whisper);
        config.builtin.embedder =
            config.builtin.embedder.map(|model| self.model_folder(&model).unwrap_or(model));
        Ok(config)
    }

    fn resolve(&self, file: File) -> Result<Config, (usize, String)> {
        let mut mcp_servers = Vec::new();
        for table in file.mcp_servers {
            mcp_servers.push(checked(table, |table| table.settings(&mcp_servers))?);
        }
        let mut config = Config {
            server: file.server,
            keys: Vec::new(),
            personal_admin: false,
            nodes: Vec::new(),
            agents: Vec::new(),
            budget: file.budget.into(),
            swarm: file.swarm.as_ref().map_or_else(Swarm::default, |table| *table.get_ref()),
            cluster: file
                .cluster
                .map(|table| checked(table, |table| table.settings(self.folder())))
                .transpose()?,
            slack: None,
            circadian: file
                .circadian
                .map(|table| checked(table, CircadianTable::settings))
                .transpose()?
                .unwrap_or_default(),
            schedules: file.schedules,
            builtin: file.builtin,
            speech: file.speech,
            traces: file.traces,
            agent: file.agent,
            memory: MemoryTable::default(),
            sandbox: file
                .sandbox
                .map(|table| checked(table, SandboxTable::settings))
                .transpose()?
                .unwrap_or_default(),
            tools: file
                .tools
                .map(|table| checked(table, |table| table.checked(&mcp_servers)))
                .transpose()?
                .unwrap_or_default(),
            search: file
                .search
                .map(|table| checked(table, |table| table.engine().map(|_| table)))
                .transpose()?,
            web: file
                .web
                .map(|table| checked(table, WebTable::checked))
                .transpose()?
                .unwrap_or_default(),
            mcp_servers,
        };
        if let Some(table) = file.swarm
            && config.swarm.workers.0 == 0
            && config.cluster.is_none()
        {
            let why = "`swarm.workers = 0` needs `[cluster]`, or no swarm could run";
            return Err((table.span().start, why.into()));
        }
        for table in file.keys {
            checked(table, |table| config.add_key(table, self.api_key.as_ref()))?;
        }
        for table in file.nodes {
            if self.upstream_url.is_none() || table.get_ref().pool != NodeTable::default().pool {
                checked(table, |table| config.add_node(table))?;
            }
        }
        for table in file.agents {
            checked(table, |agent| config.add_agent(agent))?;
        }
        if let Some(table) = file.slack {
            config.slack =
                Some(checked(table, |table| table.settings(&config.keys, &config.agents))?);
        }
        if let Some(table) = file.memory {
            config.memory = checked(table, |table| table.checked(&config.nodes))?;
        }
        Ok(config)
    }

    fn apply_flags(&self, config: &mut Config) -> Result<(), String> {
        config.server.host = self.host.clone().unwrap_or(config.server.host.clone());
        config.server.port = self.port.unwrap_or(config.server.port);
        if let Some(secret) = self.api_key.clone().filter(|_| config.key(ADMIN).is_none()) {
            let Key { secret, table } = Key::admin(secret);
            config.add_key(table, Some(&secret)).map_err(|why| format!("--api-key: {why}"))?;
        }
        if let Some(url) = &self.upstream_url {
            let url =
                BaseUrl::try_from(url.clone()).map_err(|why| format!("--upstream-url: {why}"))?;
            let key_env = env::var(UPSTREAM_KEY_VARIABLE)
                .is_ok_and(|key| !key.is_empty())
                .then(|| UPSTREAM_KEY_VARIABLE.into());
            config.add_node(NodeTable { url: Some(url), key_env, ..NodeTable::default() })?;
        }
        let Some(model) = &self.model else { return Ok(()) };
        let is_main = |node: &Node| node.table.pool == NodeTable::default().pool;
        if !config.nodes.iter().any(is_main) {
            let variable = |name: &str| env::var(name).ok().filter(|it| !it.trim().is_empty());
            let table = providers::node(model, variable)?;
            // Users point OPENAI_BASE_URL at ghostswarm for their clients' sake.
            let own =
                ["127.0.0.1", "localhost"].map(|host| format!("{host}:{}", config.server.port));
            if let Some(url) = table.url.as_ref().filter(|url| own.contains(&url.address())) {
                return Err(format!(
                    "--model: the provider's URL is {}, where ghostswarm itself listens. Change its `…_BASE_URL` variable, or --port",
                    url.address()
                ));
            }
            return config.add_node(table);
        }
        for node in config.nodes.iter_mut().filter(|node| is_main(node)) {
            node.endpoint.model = Some(model.clone());
        }
        Ok(())
    }

    /// Returns the path of `model` if that names a folder relative to the config file.
    fn model_folder(&self, model: &str) -> Option<String> {
        let folder = self.folder().join(model);
        folder.is_dir().then(|| folder.display().to_string())
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new("."))
    }
}

/// Runs `check` on a whole table. An error carries the offset at which the table starts.
fn checked<T, U>(
    table: Spanned<T>,
    check: impl FnOnce(T) -> Result<U, String>,
) -> Result<U, (usize, String)> {
    let start = table.span().start;
    check(table.into_inner()).map_err(|why| (start, why))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources() -> ConfigSources {
        ConfigSources { file: "g.toml".into(), ..ConfigSources::default() }
    }

    #[test]
    fn a_mistake_is_named_with_its_file_and_line_and_never_quotes_a_key() {
        for (text, expected) in [
            ("[swarm]\nworkrs = 2", &["g.toml:2:", "The nearest is `workers`"][..]),
            ("\n\n[servr]", &["g.toml:3:", "The nearest is `server`"]),
            ("[swarm]\n\nworkers = -1", &["g.toml:3:", "swarm.workers", "from 0 to"]),
            ("[[nodes]]\nurl = 'http://h'\ntimeout = 5", &["g.toml:3:", "\"90s\""]),
            (
                "[[nodes]]\nurl = 'http://h'\n[[nodes]]\nmodel = 'm'",
                &["g.toml:3:", "needs a `url`"],
            ),
            (
                "[[nodes]]\nurl = 'http://h'\nextra_body = { max_tokens = 1 }",
                &["max_output_tokens"],
            ),
            ("[[keys]]\nname = 'a'\nkey = 271828", &["g.toml:3:", "quoted string"]),
            ("[[keys]]\nname = 'a'\nkey = \"271828", &["g.toml:3:"]),
            ("[[keys]]\nname = 'a'\nkey_env = 'sk-271828'", &["g.toml:1:", "is not set"]),
            (
                "[[keys]]\nname = 'a'\nkey = '271828'\n[[keys]]\nname = 'b'\nkey = '271828'",
                &["g.toml:4:", "same value"],
            ),
            ("\n[[agents]]\nname = 'a'", &["g.toml:2:", "`instructions`"]),
            ("[[agents]]\nname = 'a:b'\ninstructions = 'x'", &["g.toml:1:", "letters, digits"]),
            (
                "[[agents]]\nname = 'a'\ninstruction = 'x'",
                &["g.toml:3:", "nearest is `instructions`"],
            ),
            (
                "[[agents]]\nname = 'a'\ninstructions = 'x'\n[[agents]]\nname = 'a'\ninstructions = 'y'",
                &["g.toml:4:", "two agents"],
            ),
            (
                "[[nodes]]\nurl = 'http://h'\n[[agents]]\nname = 'a'\ninstructions = 'x'\nnode = 'g'",
                &["g.toml:3:", "unknown node `g`", "are: h"],
            ),
            (
                "[[agents]]\nname = 'a'\ninstructions = 'x'\ntools = ['read']",
                &["g.toml:1:", "no tool `read`"],
            ),
            ("[server]\nkeep_runs = '6m'", &["g.toml:2:", "\"6months\""]),
            ("[server]\nkeep_runs = 30", &["g.toml:2:", "\"30d\"", "\"forever\""]),
            ("[traces]\nurl = 'localhost:4318'", &["g.toml:2:", "http://"]),
            ("[traces]\nurl = 'http://h'\nsample = 10", &["g.toml:3:", "from 0 to 1"]),
            ("[budget]\nrun_usd = -1", &["g.toml:2:", "between 0 and"]),
        ] {
            let error = sources().parse(text.as_bytes()).unwrap_err().0;
            assert!(
                expected.iter().all(|part| error.contains(part)) && !error.contains("271828"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let text = "\u{feff}# café\r\n[swarm]\r\nworkers = 7\r\n";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(sources().parse(bytes).unwrap().swarm.workers.0, 7);
        }
        assert_eq!(
            sources().parse(b"\n# caf\xe9").unwrap_err().0,
            "g.toml is not UTF-8 text (line 2); save it as UTF-8"
        );
    }

    #[test]
    fn flags_override_the_file() {
        let file = "[server]\nport = 1\n[[nodes]]\nurl = 'http://a'\n[[nodes]]\nurl = 'http://b'\npool = 'swarm'\n\
                    [[keys]]\nname = 'admin'\nkey = 'old'\ndaily_tokens = 5";
        let flags = ConfigSources {
            port: Some(2),
            upstream_url: Some("http://c".into()),
            api_key: Secret::new("new").ok(),
            ..sources()
        };
        let config = flags.parse(file.as_bytes()).unwrap();
        let (names, admin): (Vec<_>, _) =
            (config.nodes.iter().map(|node| &*node.name).collect(), config.key(ADMIN).unwrap());
        assert_eq!((config.server.port, names), (2, vec!["b", "c"]));
        assert_eq!((admin.secret.expose(), admin.table.daily_tokens), ("new", Some(5)));
    }
}
