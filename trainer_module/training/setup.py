"""The parts of a training, put together."""

from trainer_module.dataset import Dataset
from trainer_module.preprocessing import Preprocessor
from trainer_module.tasks.registry import create_task, parse_settings
from trainer_module.train_settings import TrainSettings
from trainer_module.training.devices import connect
from trainer_module.training.examples import Examples
from trainer_module.training.feed import Feed
from trainer_module.training.job import Job
from trainer_module.training.learner import Learner
from trainer_module.training.plan import Plan
from trainer_module.training.validation import Validator


class Setup:
    def __init__(self, job: Job) -> None:
        dataset = Dataset.of_examples(job.examples)
        self.settings = settings = TrainSettings.model_validate(job.train)
        self.devices = devices = connect(settings)
        self.writes_checkpoints = devices.is_chief or not job.shares_folder
        self.plan = plan = Plan.of(settings, dataset)
        self.task = task = create_task(parse_settings(job.task), dataset)
        self.preprocessor = Preprocessor(job.transform_graph, dataset)
        self.examples = examples = Examples(job.examples, task, self.preprocessor)
        own_rows = devices.own_rows(settings.batch_size)
        self.feed = Feed(examples, plan.rows_a_batch, settings.seed, own_rows)
        analysis = self.preprocessor.analysis
        self.learner = Learner(task, settings, devices, examples, analysis, plan.steps)
        self.validator = Validator(task, settings, examples, self.learner, devices.replicas)
