//! `eval --for-sleep`, which gives the server the tasks on which it tests lessons during sleep.

use std::io::{self, Write};

use anyhow::Result;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::tasks::Task;
use crate::cli::connection::Connection;

/// Sends the tasks. Only `user` and `system` are taken from `job`, and only the first of several
/// expected answers is sent.
pub async fn submit(
    connection: &Connection,
    tasks: &[Task],
    job: &Map<String, Value>,
    as_json: bool,
) -> Result<()> {
    let to_json = |task: &Task| json!({"task": task.text, "answer": task.expected.first(), "system": job.get("system")});
    let body =
        json!({"user": job.get("user"), "tasks": tasks.iter().map(to_json).collect::<Vec<_>>()});
    let answer: Value =
        connection.send(Method::POST, "/api/circadian/tasks", Some(&body)).await?.json().await?;
    let text = if as_json {
        answer.to_string()
    } else {
        format!("Sleeps now have {} tasks to try lessons on.", answer["tasks"])
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}
