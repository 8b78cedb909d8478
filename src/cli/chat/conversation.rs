//! Holds the messages of a chat, and carries out each line that the user enters.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use ghostswarm_protocol::{ConfigError, Message, RecalledMemory, Role, Usage, excerpt, to_json};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::{
    args::Chat,
    commands::{self, Line},
};
use crate::cli::{
    connection::{Connection, send_with_retries},
    input,
    reply::{Reply, describe, footer},
    terminal::{print_notice, printable},
};

const AGENT: &str = "ghost";
const SWARM: &str = "ghost-swarm";
const MEMORY_CHARS: usize = 300;

pub struct Conversation<'a> {
    connection: &'a Connection,
    options: Chat,
    pub model: String,
    messages: Vec<Message>,
    /// The newest message, for `/retry`, and how many came before it.
    last: Option<(String, usize)>,
    /// The turn in progress. It is kept here so that it outlives a future that Ctrl-C drops.
    turn: Option<Turn>,
    used: Usage,
}

struct Turn {
    /// The user's message, and the number of earlier messages to keep. The message and its reply
    /// replace all later ones.
    question: Option<(Message, usize)>,
    reply: Reply,
}

impl<'a> Conversation<'a> {
    pub fn new(connection: &'a Connection, options: Chat) -> Self {
        let model = match (&options.swarm, &options.agent) {
            (Some(strategy), _) => format!("{SWARM}:{strategy}"),
            (_, Some(agent)) => format!("{AGENT}:{agent}"),
            _ => AGENT.into(),
        };
        let (messages, used) = (Vec::new(), Usage::default());
        Self { connection, options, model, messages, last: None, turn: None, used }
    }

    /// Carries out one line. The caller must call `finish_turn` afterwards, even if it drops this
    /// future.
    pub async fn handle(&mut self, line: Line<'_>) -> Result<()> {
        let (model, end) = (self.model.clone(), self.messages.len());
        match line {
            Line::Message(text) => self.ask(&model, text, Some(end)).await?,
            Line::Swarm(text) if model.starts_with(SWARM) => {
                self.ask(&model, text, Some(end)).await?
            }
            Line::Swarm(text) => self.ask(SWARM, text, Some(end)).await?,
            Line::Project(command) => self.ask(AGENT, command, None).await?,
            Line::Retry => {
                let (text, after) =
                    self.last.clone().context("there is no message to ask again")?;
                self.ask(&model, &text, Some(after)).await?;
            }
            Line::New => {
                (self.messages, self.last) = (Vec::new(), None);
                print_notice("This is a new conversation.");
            }
            Line::Models => {
                let mark =
                    |name: &String| format!("{} {name}", if *name == model { '*' } else { ' ' });
                print_notice(&self.models().await?.iter().map(mark).collect::<Vec<_>>().join("\n"));
            }
            Line::Model(name) => {
                self.check_model(name).await?;
                self.model = name.into();
                print_notice(&format!("Talking to {name}."));
            }
            Line::Memory(query) => self.search(query).await?,
            Line::Upload(file) => self.upload(Path::new(file)).await?,
            Line::Usage => print_notice(&format!("Used {}", describe(self.used))),
            Line::Help => eprintln!("{}", commands::help()),
            Line::Blank | Line::Quit => {}
        }
        Ok(())
    }

    /// Adds the turn to the conversation as the user saw it. A reply that was stopped is kept, and
    /// one that failed is not.
    pub fn finish_turn(&mut self, failed: bool) {
        if let Some(Turn { question: Some((question, after)), reply }) = self.turn.take()
            && !failed
            && !reply.text.is_empty()
        {
            self.messages.truncate(after);
            self.messages.extend([question, Message::new(Role::Assistant, &reply.text)]);
        }
    }

    /// Sends `text` after the first `after` messages. Without `after`, the turn is not part of the
    /// conversation.
    async fn ask(&mut self, model: &str, text: &str, after: Option<usize>) -> Result<()> {
        let Chat { system, user, no_memory, budget_usd, samples, json, .. } = &self.options;
        let question = Message::new(Role::User, text);
        let messages: Vec<_> =
            self.messages[..after.unwrap_or(0)].iter().chain([&question]).collect();
        let request = json!({"model": model, "messages": messages, "user": user, "ghost": {
            "system": system,
            "memory": !no_memory,
            "budget": {"usd": budget_usd},
            "samples": samples.filter(|_| model.starts_with(SWARM)),
        }});
        self.last = after.map(|after| (text.into(), after)).or(self.last.take());
        let question = after.map(|after| (question, after));
        let turn = self.turn.insert(Turn { question, reply: Reply::new(!json) });
        let run = turn.reply.stream(self.connection, request).await?;
        let as_json = *json;
        self.used += run.usage;
        self.finish_turn(run.error.is_some());
        if as_json {
            writeln!(io::stdout(), "{}", to_json(&run))?;
        } else if after.is_some() {
            eprintln!("{}", footer(&run));
        }
        run.error.map_or(Ok(()), |error| bail!(error.message))
    }

    async fn list(&self, method: Method, path: &str, body: Option<Value>) -> Result<Vec<Value>> {
        let response = self.connection.send(method, path, body.as_ref()).await?;
        let mut list: serde_json::Map<String, Value> = response.json().await?;
        serde_json::from_value(list.remove("data").unwrap_or_default())
            .context("the server gives no list; is it ghostswarm?")
    }

    async fn models(&self) -> Result<Vec<String>> {
        let models = self.list(Method::GET, "/v1/models", None).await?;
        Ok(models.iter().filter_map(|model| model["id"].as_str().map(Into::into)).collect())
    }

    pub async fn check_model(&self, name: &str) -> Result<()> {
        let models = self.models().await?;
        if !models.iter().any(|model| model == name) {
            let models = models.join(", ");
            bail!(ConfigError(format!("there is no model `{name}`; the models are: {models}")));
        }
        Ok(())
    }

    async fn search(&self, query: &str) -> Result<()> {
        let request = json!({"query": query, "user": self.options.user});
        let rows = self.list(Method::POST, "/api/memory/search", Some(request)).await?;
        if rows.is_empty() {
            print_notice("Nothing is remembered about that.");
        }
        for row in rows {
            let shown = if self.options.json {
                row.to_string()
            } else {
                let RecalledMemory { time, text, superseded, .. } = serde_json::from_value(row)?;
                let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
                let note = if superseded { "(no longer true) " } else { "" };
                format!("{}  {note}{}", time.date_naive(), excerpt(&text, MEMORY_CHARS))
            };
            writeln!(io::stdout(), "{}", printable(&shown))?;
        }
        Ok(())
    }

    /// Returns the id of the user's active project, in whose folder the chat works.
    async fn active_project(&self) -> Result<Option<String>> {
        let user = self.options.user.as_deref().unwrap_or_default();
        let query = [("archived", "false"), ("limit", "1000"), ("user", user)];
        let url = Url::parse_with_params("http://server/api/projects", query)?;
        let path = format!("{}?{}", url.path(), url.query().unwrap_or_default());
        let projects = self.list(Method::GET, &path, None).await?;
        let is_active = |project: &&Value| {
            project["active"] == true && project["user"].as_str().unwrap_or_default() == user
        };
        Ok(projects
            .iter()
            .find(is_active)
            .and_then(|project| project["id"].as_str().map(Into::into)))
    }

    async fn upload(&self, file: &Path) -> Result<()> {
        let name = file.file_name().filter(|_| file != "-").context("name a file to upload")?;
        let (name, bytes) = (name.to_string_lossy(), bytes::Bytes::from(input::read(file)?));
        // The dummy URL is only there to escape the file's name as a path segment.
        let mut url = Url::parse("http://server/api/files")?;
        url.path_segments_mut().iter_mut().for_each(|path| _ = path.push(&name));
        let project = self.active_project().await?;
        let put = || {
            let request = self.connection.request(Method::PUT, url.path());
            request
                .query(&[("user", &self.options.user), ("project", &project)])
                .body(bytes.clone())
        };
        send_with_retries(self.connection, put).await?;
        print_notice(&format!("The agent can now read {name}."));
        Ok(())
    }
}
