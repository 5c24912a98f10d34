"""Measure the time and peak memory of the default run on Amazon Scientific, with the pretrained SmolLM2-135M."""

from harness import RUNS, Verdicts, make_data_arguments, make_empty_folder, measure_recsmith

from recsmith.report.grid import as_markdown
from recsmith.report.results import headline_grid


def main() -> None:
    folder = make_empty_folder(RUNS / "default")
    run = measure_recsmith("run", *make_data_arguments("amazon18-scientific"), "--out", folder)
    print(as_markdown(headline_grid(run.output)))
    verdicts = Verdicts()
    verdicts.check_at_most("minutes", run.seconds / 60, 15)
    verdicts.check_at_most("peak memory, GB", run.peak_gigabytes, 6)
    verdicts.exit()


if __name__ == "__main__":
    main()
