//! `eval --for-sleep`: the file's tasks become what lessons are tried on.

use std::io::{self, Write};

use anyhow::Result;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::tasks::Task;
use crate::cli::connection::Connection;

/// Of `job`, only `user` and `system` count. Of several right answers, only the first does.
pub async fn give(
    connection: &Connection,
    tasks: &[Task],
    job: &Map<String, Value>,
    as_json: bool,
) -> Result<()> {
    let exam = |task: &Task| json!({"task": task.text, "answer": task.expected.first(), "system": job.get("system")});
    let body =
        json!({"user": job.get("user"), "tasks": tasks.iter().map(exam).collect::<Vec<_>>()});
    let answer: Value =
        connection.send(Method::POST, "/api/circadian/tasks", Some(&body)).await?.json().await?;
    let text = if as_json {
        answer.to_string()
    } else {
        format!("Sleeps now have {} tasks to try lessons on.", answer["tasks"])
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}
