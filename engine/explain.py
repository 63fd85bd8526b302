"""`explain`: what a device would do for a job."""

from dataclasses import replace

from clspool.engine.dispatch.admission import Admission
from clspool.engine.engine import DeviceChoice
from clspool.engine.jobs import InputLike, example_of
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.operators.custom.custom_kernel import CustomKernel
from clspool.kernels.operators.custom.small_jobs import plan_small_jobs
from clspool.kernels.tracing.explanation import explanation_of, explanation_of_plan, labelled


def explain(op: Operator, *inputs: InputLike | TensorInfo, device: DeviceChoice = "auto", source: bool = False) -> str:
    """Describe how a job would run, without running it or compiling its kernels. It raises what validating one would.

    Parameters
    ----------
    op : Operator
        Any operator or pipeline.
    *inputs : array, Constant, number or TensorInfo
        Like the job's inputs.
    device : str or Device
        As `devices` of `open_engine`. Of several, the first counts.
    source : bool
        Add the OpenCL C of each program.

    Returns
    -------
    str
        Each launch with its steps and the bytes that it moves, and why it ends there; whether jobs of other sizes
        share the launches; whether the job can be cut; and any float64 arithmetic. It is for people, and may change.
    """
    # These load pyopencl, which `import clspool` must not.
    from clspool.workers.devices import discovery
    from clspool.workers.opencl.targets import target_of
    from clspool.workers.tuning.tuning_file import load_tuning

    job_type = Admission().admit(op, list(map(example_of, inputs))).type
    infos, constants, _, small_call = job_type.signature
    chosen = discovery.select(device)[0]
    target = replace(target_of(chosen.opencl), tuning=load_tuning(chosen))
    small = None
    if small_call and isinstance(op, CustomKernel):
        small = plan_small_jobs(op, target, [(infos, small_call)], constants)
    explanation = explanation_of_plan(op, infos, small.plan) if small else explanation_of(op, target, infos, constants)

    names = [f"{name}: " for name in job_type.names] if job_type.names else [""] * len(job_type.outputs)
    head = {
        "Inputs": [f"{info}{', constant' * (position in constants)}" for position, info in enumerate(infos)],
        "Outputs": [f"{name}{info}" for name, info in zip(names, job_type.outputs, strict=True)],
    }
    lines = [f"{op.label} on {chosen.id} ({chosen.name})", "", *labelled(head), "", explanation.text()]
    return "\n".join([*lines, "", explanation.source()] if source else lines)
