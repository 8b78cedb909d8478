//! Tests of the sandbox's limits, and of what happens when code reaches them.

use futures_util::future::join;

use super::*;

/// Prints how many processes there are besides the runner and itself.
const COUNT_OTHERS: &str = "all=(/proc/[0-9]*); echo $((${#all[@]} - 2))";

#[actix::test]
async fn code_has_no_privilege_no_network_and_no_hold_on_the_runner() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let code = "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls /sys/class/net | grep eth
        touch /var/tmp/x 2>/dev/null || echo read-only
        kill -INT 1; kill -STOP 1; kill -KILL 1
        (echo > /proc/1/fd/1) 2>/dev/null || echo private";
    let expected = "65534\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nread-only\nprivate\n";
    assert_eq!(fixture.bash(code).await.output, expected);
    let format = "{{.HostConfig.NanoCpus}} {{.Mounts}} {{.HostConfig.LogConfig.Type}}";
    let container = fixture.containers().await.remove(0);
    assert_eq!(docker(&["inspect", "-f", format, &container]), "1000000000 [] none");

    fixture.sandbox.configure(SandboxSettings { network: true, ..settings() });
    assert_eq!(fixture.bash("ls /sys/class/net | grep eth").await.output, "eth0\n");
}

#[actix::test]
async fn a_long_loop_is_stopped_with_its_output_while_another_user_goes_on() {
    let limits = SandboxSettings { timeout: Duration::from_secs(2), ..settings() };
    let Some(fixture) = Fixture::new(limits).await else { return };
    let code = "import time\nprint('begun')\nend = time.time() + 30\nwhile time.time() < end: pass";
    let (looped, other) =
        join(fixture.python(code), fixture.execute_as("bob", Language::Bash, "echo hi")).await;
    assert_eq!(
        (looped.output.as_str(), looped.timed_out, looped.exit_code),
        ("begun\n", true, 137)
    );
    assert_eq!(other.unwrap().output, "hi\n");
    assert_eq!(fixture.bash(COUNT_OTHERS).await.output, "0\n");
}

#[actix::test]
async fn background_processes_neither_delay_a_call_nor_outlive_it() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let ended = fixture.bash("setsid nohup sleep 90 & (sleep 90 &); echo done").await;
    assert_eq!((ended.output.as_str(), ended.timed_out), ("done\n", false));
    assert_eq!(fixture.bash(COUNT_OTHERS).await.output, "0\n");
    assert_eq!(fixture.containers().await.len(), 1);
}

#[actix::test]
async fn a_fork_bomb_meets_the_limit_and_is_cleared_away() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let code = "import os, time
first = os.getpid()
for _ in range(8):
    try: os.fork()
    except OSError: pass
time.sleep(2 if os.getpid() == first else 30)";
    let bombed = fixture.python(code).await;
    assert!(bombed.out_of_processes && !bombed.timed_out, "{bombed:?}");
    let after = fixture.bash(COUNT_OTHERS).await;
    assert_eq!((after.output.as_str(), after.out_of_processes), ("0\n", false));
}

#[actix::test]
async fn too_much_memory_is_reported_as_such_and_a_plain_kill_is_not() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    let exhausted =
        fixture.python("print('begun')\nheld = [b'x' * 2**20 for _ in range(400)]").await;
    assert!(exhausted.out_of_memory && exhausted.exit_code == 137, "{exhausted:?}");
    assert_eq!(exhausted.output, "begun\n");
    let killed = fixture.bash("kill -KILL $$").await;
    assert!(!killed.out_of_memory && killed.exit_code == 137, "{killed:?}");
}

#[actix::test]
async fn filling_memory_with_files_is_out_of_memory_too() {
    let limits = SandboxSettings { memory: 32 * MB, ..settings() };
    let Some(fixture) = Fixture::new(limits).await else { return };
    let exhausted = fixture.bash("head -c 100M /dev/zero > big").await;
    assert!(exhausted.out_of_memory, "{exhausted:?}");
    assert_eq!(fixture.bash("ls; echo fine").await.output, "fine\n");
}

#[actix::test]
async fn of_a_hundred_megabytes_of_output_the_head_and_tail_are_kept() {
    // With this little memory, a runner that gathered it all would be killed.
    let limits = SandboxSettings { memory: 32 * MB, ..settings() };
    let Some(fixture) = Fixture::new(limits).await else { return };
    let flood = fixture.bash("echo first; yes | head -c 100000000; echo last").await;
    assert!(flood.truncated && flood.exit_code == 0 && flood.output.len() < 33_000);
    assert!(flood.output.starts_with("first\ny\n") && flood.output.ends_with("y\nlast\n"));
    assert!(flood.output.contains("[99968011 bytes of output cut"));
}

#[actix::test]
async fn a_cancelled_call_takes_its_container_with_it_and_saves_nothing() {
    let Some(fixture) = Fixture::new(settings()).await else { return };
    fixture.bash("true").await;
    let container = fixture.containers().await.remove(0);
    let begun =
        eventually("the code began", async || docker(&["top", &container]).contains("sleep 50"));
    tokio::select! {
        ended = fixture.bash("touch half-done; sleep 50") => panic!("{ended:?}"),
        () = begun => {}
    }
    fixture.until("the container was removed", |status| status.containers == 0).await;
    assert!(fixture.containers().await.is_empty());
    assert!(fixture.of("ann").list().await.unwrap().is_empty());
}
