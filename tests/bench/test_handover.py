from bench.handover import handover_seconds
from support.serving import LONG_HYBRID, serve, write_small_model


def test_the_handover_is_timed_after_a_real_cancellation(built, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.handover.random.uniform", lambda *_: 0)
    model = write_small_model(tmp_path / "long", LONG_HYBRID)
    with serve(built("tokspur"), model, "--parallel", "1") as server:
        assert handover_seconds(f"127.0.0.1:{server.port}", "decoding", stream=False) > 0
        server.wait_for_log(r"cancelled\n.*length limit")
