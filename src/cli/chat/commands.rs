//! Parses a line of the chat into a message or a slash command.

use anyhow::{Result, bail};

/// The name, argument and help text of each slash command.
pub const COMMANDS: [(&str, &str, &str); 10] = [
    ("/new", "", "Start a new conversation"),
    ("/retry", "", "Ask the last message again, in place of its reply"),
    ("/swarm", "TEXT", "Put this one message to a swarm"),
    ("/model", "[NAME]", "List the models, or change to one"),
    ("/memory", "QUERY", "Search what is remembered of you"),
    ("/upload", "FILE", "Copy a file into the workspace, for the agent's tools"),
    ("/project", "…", "Work with projects; /project help says more"),
    ("/usage", "", "Show what the finished replies have cost"),
    ("/help", "", "Show this list"),
    ("/quit", "", "Leave, as Ctrl-D does"),
];

pub enum Line<'a> {
    Blank,
    Message(&'a str),
    /// A `/project` command. The whole line is sent, and the server carries it out.
    Project(&'a str),
    New,
    Retry,
    Swarm(&'a str),
    Models,
    Model(&'a str),
    Memory(&'a str),
    Upload(&'a str),
    Usage,
    Help,
    Quit,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        let trimmed = line.trim();
        let (word, rest) = trimmed.split_once(char::is_whitespace).unwrap_or((trimmed, ""));
        // A message may well begin with a path, or with a comment in code.
        let is_command =
            word.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic));
        Ok(match (word.to_lowercase().as_str(), rest.trim()) {
            ("", _) => Self::Blank,
            _ if !is_command => Self::Message(trimmed),
            ("/project", _) => Self::Project(trimmed),
            ("/new", "") => Self::New,
            ("/retry", "") => Self::Retry,
            ("/model", "") => Self::Models,
            ("/usage", "") => Self::Usage,
            ("/help" | "/", _) => Self::Help,
            ("/quit" | "/exit", "") => Self::Quit,
            ("/model", name) => Self::Model(name),
            ("/swarm", text) if !text.is_empty() => Self::Swarm(text),
            ("/memory", query) if !query.is_empty() => Self::Memory(query),
            ("/upload", file) if !file.is_empty() => Self::Upload(file),
            (word, _) => match COMMANDS.iter().find(|(name, ..)| *name == word) {
                Some((name, "", _)) => bail!("{name} takes nothing after it"),
                Some((name, argument, _)) => bail!("write it as {name} {argument}"),
                None => bail!("there is no command {word}; /help lists them"),
            },
        })
    }
}

pub fn help() -> String {
    let line = |(name, argument, help)| format!("{:<16}{help}\n", format!("{name} {argument}"));
    let commands = COMMANDS.map(line).concat();
    format!("{commands}\nCtrl-C stops a reply. A line that ends in \\ goes on in the next.")
}
