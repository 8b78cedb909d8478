//! Memory admission control. Large requests wait for each other, so that together they stay within
//! the process's memory.

use std::{
    pin::{Pin, pin},
    sync::{LazyLock, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use actix_web::{
    HttpMessage,
    body::{BodySize, BoxBody, MessageBody},
    dev::ServiceResponse,
    http::StatusCode,
    web::Bytes,
};
use ghostswarm_protocol::lock;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::{sync::Notify, time::timeout};

use crate::http::error::ApiError;

/// A request that needs less than this is never counted, and never waits.
pub const SMALL: usize = 1 << 20;
const MAX_WAIT: Duration = Duration::from_secs(10);

/// The pool for bodies that are still arriving. A request leaves it only after reserving from
/// `SERVING`, and never waits in the other order, so two requests cannot deadlock.
pub static RECEIVING: Pool = Pool::new(8);
/// The pool for requests that are being parsed and served.
pub static SERVING: Pool = Pool::new(2);
/// The pool for jobs, goals and batches that were accepted and have not ended.
pub static UNFINISHED: Pool = Pool::new(4);

pub struct Pool {
    /// The pool may use the process's memory divided by this.
    divisor: usize,
    used: Mutex<usize>,
    freed: Notify,
}

/// Bytes reserved from a pool. Dropping the reservation returns them.
pub struct Reservation(&'static Pool, usize);

impl Pool {
    const fn new(divisor: usize) -> Self {
        Self { divisor, used: Mutex::new(0), freed: Notify::const_new() }
    }

    /// Reserves `bytes`, waiting up to `MAX_WAIT` for room. A request of any size is admitted when
    /// the pool is almost empty.
    pub async fn reserve(&'static self, bytes: usize) -> Result<Option<Reservation>, ApiError> {
        if bytes < SMALL {
            return Ok(None);
        }
        let room = memory_limit() / self.divisor;
        let wait = async {
            loop {
                let mut freed = pin!(self.freed.notified());
                freed.as_mut().enable();
                match self.try_reserve(bytes, room) {
                    Some(reservation) => return reservation,
                    None => freed.await,
                }
            }
        };
        timeout(MAX_WAIT, wait).await.map(Some).map_err(|_| busy("other large requests"))
    }

    /// Reserves `bytes` without waiting, and counts even a small reservation. Large reservations
    /// must leave a quarter of the pool free for small ones.
    pub fn reserve_now(&'static self, bytes: usize) -> Result<Reservation, ApiError> {
        let room = memory_limit() / self.divisor;
        self.try_reserve(bytes, if bytes < SMALL { room } else { room / 4 * 3 })
            .ok_or_else(|| busy("unfinished jobs, goals and batches"))
    }

    fn try_reserve(&'static self, bytes: usize, room: usize) -> Option<Reservation> {
        let mut used = lock(&self.used);
        let total = used.checked_add(bytes).filter(|total| *used < SMALL || *total <= room)?;
        *used = total;
        Some(Reservation(self, bytes))
    }
}

fn busy(holders: &str) -> ApiError {
    let message = format!("{holders} hold the server's memory; send this request again soon");
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "server_busy", message).retry_after(MAX_WAIT)
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *lock(&self.0.used) -= self.1;
        self.0.freed.notify_waiters();
    }
}

/// Keeps a request's reservation until its response body ends, because a stream outlives its
/// handler.
pub fn keep_reservation(response: ServiceResponse<impl MessageBody + 'static>) -> ServiceResponse {
    let reservation = response.request().extensions_mut().remove::<Reservation>();
    let response = response.map_into_boxed_body();
    match reservation {
        Some(reservation) => {
            response.map_body(|_, body| ReservedBody { body, _reservation: reservation }.boxed())
        }
        None => response,
    }
}

struct ReservedBody {
    body: BoxBody,
    _reservation: Reservation,
}

impl MessageBody for ReservedBody {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.body).poll_next(cx)
    }
}

/// Returns the lowest of the process's resource limits, its cgroups' limits and the machine's
/// memory.
fn memory_limit() -> usize {
    static SYSTEM_LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let Ok(mut system) = System::new() else { return u64::MAX };
        system.refresh_memory();
        let cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
            let (own, nothing) = (ProcessesToUpdate::Some(&[pid]), ProcessRefreshKind::nothing());
            system.refresh_processes_specifics(own, false, nothing.without_tasks());
            system.process(pid)?.cgroup_limits()
        });
        let limits = cgroup.map(|cgroup| cgroup.total_memory).into_iter();
        limits.chain([system.total_memory()]).filter(|bytes| *bytes > 0).min().unwrap_or(u64::MAX)
    });
    #[cfg(unix)]
    let own = [rlimit::Resource::DATA, rlimit::Resource::AS].map(|limit| limit.get_soft().ok());
    #[cfg(not(unix))]
    let own: [Option<u64>; 0] = [];
    own.into_iter().flatten().fold(*SYSTEM_LIMIT, u64::min).try_into().unwrap_or(usize::MAX)
}
