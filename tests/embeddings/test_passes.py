import random

from gramway.engine.embedding.passes import Passes


def test_each_input_is_taken_once_and_in_order_in_passes_that_fit():
    chance = random.Random(0)
    for _ in range(200):
        passes, taken = Passes(most_inputs=4, most_tokens=20), {job: [] for job in "abc"}
        given = {
            job: [[at] * chance.randint(1, 25) for at in range(chance.randint(1, 9))]
            for job in taken
        }
        for job, inputs in given.items():
            passes.add(job, inputs)
        while one := passes.take():
            assert len(one) == 1 or (len(one) <= 4 and sum(len(own) for _, own in one) <= 20)
            for job, tokens in one:
                taken[job].append(tokens)
        assert taken == given


def test_small_jobs_share_the_next_pass_with_a_large_one_and_a_dropped_job_has_no_more():
    passes = Passes(most_inputs=4, most_tokens=100)
    passes.add("large", [[1]] * 1000)
    assert len(passes.take()) == 4
    passes.add("small", [[2]])
    passes.add("other", [[3]])
    assert [job for job, _ in passes.take()] == ["large", "small", "other", "large"]
    passes.drop("large")
    assert passes.take() == []
