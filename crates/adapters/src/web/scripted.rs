//! A web server on loopback for tests, which answers from a script and records what it is asked.

use std::sync::{Arc, Mutex};

use ghostswarm_protocol::lock;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

pub struct Site {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// Each route is a path and its whole response. Any other path is never answered.
    pub async fn serve(routes: Vec<(&'static str, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = site.requests.clone();
        tokio::spawn(async move {
            let mut unanswered = Vec::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (mut socket, mut head) = (BufReader::new(socket), String::new());
                while socket.read_line(&mut head).await.is_ok_and(|read| read > 2) {}
                let path = head.split([' ', '?']).nth(1).unwrap_or_default().to_owned();
                lock(&requests).push(head);
                match routes.iter().find(|(route, _)| *route == path) {
                    // A client may hang up part of the way through.
                    Some((_, response)) => drop(socket.write_all(response).await),
                    None => unanswered.push(socket),
                }
            }
        });
        site
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host())
    }

    /// The line and headers of each request so far.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.requests).clone()
    }
}

pub fn response(status: u16, header: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} -\r\n{header}\r\nConnection: close\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}
