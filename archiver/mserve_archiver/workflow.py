"""Packages a workflow: a spec that joins models, and the functions that run between them."""

from dataclasses import dataclass
from pathlib import Path

from mserve_archiver.check import check_imports
from mserve_archiver.contents import Contents, user_path
from mserve_archiver.errors import ArchiveError
from mserve_archiver.isolated import review_workflow
from mserve_archiver.manifest import WORKFLOW_MANIFEST, check_name, manifest_text
from mserve_archiver.pack import packing, refuse_to_overwrite


@dataclass(frozen=True)
class WorkflowOptions:
    workflow_name: str
    spec_file: str
    handler: str | None
    extra_files: list[str]
    export_path: str
    force: bool
    keep_folders: bool
    no_check: bool
    check_timeout: float


def package_workflow(options: WorkflowOptions) -> Path:
    check_name(options.workflow_name)
    output = user_path(options.export_path) / f"{options.workflow_name}.war"
    refuse_to_overwrite(output, force=options.force)

    contents = Contents(output)
    spec = contents.add_file(options.spec_file, "--spec-file")
    workflow = {"workflowName": options.workflow_name, "specFile": spec.name}
    bases = [Path.cwd()]
    if options.handler:
        handler = contents.add_file(options.handler.removesuffix(".py") + ".py", "--handler")
        workflow["handler"] = handler.name
        bases.insert(0, handler.parent)
    contents.add_extras(options.extra_files, bases if options.keep_folders else None)
    contents.texts[WORKFLOW_MANIFEST] = manifest_text({"workflow": workflow})

    with packing(contents, output, "default"):
        if not options.no_check:
            steps = function_steps(spec, workflow.get("handler"))
            with contents.staged() as folder:
                check_imports(folder, steps, contents.source_folders(), options.check_timeout)
    return output


def function_steps(spec_file: Path, handler: str | None) -> list[str]:
    """The entry point of each node that is not a model."""
    functions = review_workflow(spec_file)
    if functions and not handler:
        raise ArchiveError(
            f"The nodes {', '.join(functions)} are not under `models` in {spec_file.name}. "
            "List them there, or define them as functions in a --handler file."
        )
    return [f"{handler}:{function}" for function in functions]
