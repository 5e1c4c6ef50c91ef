from tests.allocators.support import add, outcomes, resumable


def test_a_real_walltime_of_one_minute_costs_no_retry_and_the_job_resumes(cluster):
    cluster.distributor()
    add(cluster, "slurm", "--time", "1m")
    job = cluster.submit(resumable(said := cluster.channel()), "--grace", 10)
    step, first = said.hear().split()

    resumed, second = said.hear(timeout=120).split()
    assert (step, resumed) == ("0", "1") and second != first
    cluster.wait(job)
    assert outcomes(cluster, job) == ["evicted", "succeeded"]
    assert "time limit" in cluster.show(job)["attempts"][0]["reason"]
    assert cluster.slurm_jobs(field="%l") == {first: "1:00", second: "1:00"}
