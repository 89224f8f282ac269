"""The runtimes on real builds of torch."""

import pytest

from torchbisect.model.combination import Source
from torchbisect.model.outcome import Ending

RANKS = """
    import sys, torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        eval(sys.argv[1])
    dist.all_reduce(torch.ones(1))
"""
WORKERS = """
    import numpy, torch
    batches = torch.utils.data.DataLoader(torch.ones(8, 5_000_000), batch_size=4, num_workers=2)
    assert sum(len(batch) for batch in batches) == 8
    print(torch.rand(()).item(), numpy.random.rand())
"""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("docker", marks=pytest.mark.docker),
        pytest.param("bubblewrap", marks=pytest.mark.slow),
        pytest.param("apptainer", marks=pytest.mark.slow),
    ],
)
def runtime(real_workshop, request):
    return real_workshop.runtime(request.param)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("real")
    made.chmod(0o755)
    return made


@pytest.fixture(scope="module")
def session(real_workshop, runtime, folder):
    environment = real_workshop.environment("2.5.1", source=Source.CONDA, finish=runtime.finish)
    return runtime.open(environment, [real_workshop.command(folder)], None)


@pytest.mark.real
def test_forks_run_data_loader_workers_and_draw_their_own_numbers(real_workshop, session, folder):
    scenario = real_workshop.script(folder, WORKERS)
    first, second = (session.run(scenario, forked=True) for _ in range(2))
    assert (first.outcome.ending, first.attestation.torch[:5], first.attestation.strays) == (Ending.PASSED, "2.5.1", ())
    assert first.parent == second.parent != ""
    assert not set(first.outcome.stdout.split()) & set(second.outcome.stdout.split())


@pytest.mark.real
@pytest.mark.parametrize(
    ("fault", "exception", "signal"),
    [("torch.absent()", "AttributeError", ""), ("__import__('os').abort()", "", "SIGABRT")],
)
def test_under_torchrun_the_failure_is_the_first_ranks(real_workshop, session, folder, fault, exception, signal):
    script = real_workshop.script(folder, RANKS).script
    outcome = session.run(
        real_workshop.command(folder, "torchrun", "--nproc-per-node=2", script, fault, timeout=300)
    ).outcome
    assert (outcome.exception, outcome.signal) == (exception, signal)
    assert [frame.source for frame in outcome.frames if frame.own] == ["eval(sys.argv[1])"]


@pytest.mark.real
def test_under_spawn_the_failure_is_the_workers(real_workshop, session, folder):
    code = """
        import torch

        def work(rank):
            torch.ones(2) @ torch.ones(3)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    outcome = session.run(real_workshop.script(folder, code), forked=True).outcome
    assert (outcome.exception, outcome.frames[-1].source) == ("RuntimeError", "torch.ones(2) @ torch.ones(3)")


@pytest.mark.slow
@pytest.mark.parametrize(("torch", "cuda", "cudnn"), [("1.0.1", "9.0", "7.4.2"), ("2.5.1", "12.4", "9.1.0")])
def test_a_wheels_libraries_are_attested_with_no_gpu(real_workshop, runtime, folder, forked, torch, cuda, cudnn):
    scenario = real_workshop.script(folder, "import torch\ntorch.ones(2) @ torch.ones(3)")
    environment = real_workshop.environment(torch, finish=runtime.finish)
    done = runtime.open(environment, [scenario], None).run(scenario, forked=forked)
    assert (done.outcome.exception, done.outcome.frames[0].line, bool(done.parent)) == ("RuntimeError", 2, forked)
    attested = done.attestation
    assert (attested.cuda, attested.cudnn, attested.strays, attested.used_gpu) == (cuda, cudnn, (), False)


@pytest.mark.slow
def test_attesting_leaves_cuda_usable_in_forks(real_workshop, runtime, folder, forked):
    code = "import os, torch\nif os.fork(): os.wait()\nprint(torch._C._cuda_isInBadFork(), flush=True)"
    scenario = real_workshop.script(folder, code)
    environment = real_workshop.environment("2.5.1", finish=runtime.finish)
    done = runtime.open(environment, [scenario], None).run(scenario, forked=forked)
    assert (done.outcome.stdout, bool(done.parent)) == ("False\nFalse\n", forked)
    assert "sm_90" in done.attestation.architectures


@pytest.mark.slow
def test_a_scenario_that_compiles_gets_a_compiler(real_workshop, runtime, folder):
    code = "import torch\nprint(torch.compile(lambda x: x.sin() + 1)(torch.zeros(1)).item())"
    scenario = real_workshop.script(folder, code, compiles=True, timeout=900)
    environment = real_workshop.environment("2.5.1", finish=runtime.finish)
    outcome = runtime.open(environment, [scenario], None).run(scenario).outcome
    assert outcome.stdout == "1.0\n", outcome.stderr
