"""`gymreel inspect`."""

from typing import Any

import click

from .. import options
from ..program import say, say_json


@click.command(short_help="Show what is in a recording, as text or as an HTML report.")
@click.argument("path")
@options.report
@options.force
@options.as_json
@options.recording()
@options.on_error
def inspect(
    path: str, report: str | None, play: str | None, quick: bool, force: bool, as_json: bool, **reading: Any
) -> None:
    """Show the format, episodes, cameras, joints, ranges and tasks of the recording at PATH.

    PATH is a folder or one episode's file, on disk or at a URL, or a hub id. The report adds the verdict of
    'gymreel check', a clip of each finding, a table of the episodes, and what tokenizing the actions costs.

    Of a ROS bag it lists the topics, with a command and a profile to start from.

    \b
    Examples:
      gymreel inspect recordings/
      gymreel inspect recordings/ --report report.html
      gymreel inspect recordings/ --split val --json
    """
    from ...episodes.formats.rosbag import NoActionError, Rosbag
    from .. import topics
    from ..arguments import opened, opened_with_damage, output_file, position_of
    from ..summary import paragraphs, summarize

    options.check_report_options(report, play, quick)
    try:
        dataset = opened(path, reading) if report is None else opened_with_damage(path, reading)
    except NoActionError as error:
        if report is not None or error.reader is None:
            raise
        start = topics.starting_points(path, bag := topics.survey(error.reader))
        if as_json:
            say_json({"format": error.reader.name, **bag, **start})
        else:
            say(topics.topic_table(bag), *topics.advice(start))
        return
    summary, reader = summarize(dataset), dataset[0].origin.reader
    bag = topics.survey(reader) if isinstance(reader, Rosbag) else {}
    if report is not None:
        from ..report import write_recording_report

        target = output_file(report, options.HTML, force, dataset.path)
        write_recording_report(target, dataset, summary, None if play is None else position_of(dataset, play), quick)
    if as_json:
        say_json({**summary, **bag, "report": report})
    else:
        say(*paragraphs(summary), topics.topic_table(bag) if bag else "", f"Report: {report}" if report else "")
