"""Where a command on a config runs."""

from contextlib import closing

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import needs_extra
from trec_rag.workflows.experiment import Options, run_experiment
from trec_rag.workflows.outcome import Outcome
from trec_rag.workflows.stages import starts_from_handoff


def dispatch(command: str, config: Config, options: Options) -> Outcome:
    if config.execution.backend == "local" or options.dry_run:
        return run_experiment(command, config, options)
    answers_only = starts_from_handoff(command, config)
    if answers_only or options.offline_cache_only or options.cached_upstream_rescore:
        outcome = run_experiment(command, config, options)
        note = "This ran here, not on Ray: it starts from this machine's handoff or cache."
        return outcome.model_copy(update={"notes": (note, *outcome.notes)})
    with needs_extra("ray"):
        from trec_rag.distributed.ray.driver import RayExperiment

    experiment = RayExperiment(command, config, options)
    with closing(experiment.services.cache):
        return experiment.run()
