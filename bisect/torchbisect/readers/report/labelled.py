"""Rows of a label and a value: `collect_env`, issue templates and other projects' tables."""

import re

from torchbisect.readers.report import cues, values
from torchbisect.readers.report.statements import Field, Form, Line, Statement
from torchbisect.readers.report.values import FLAGS, Reader, Values

_ROW = re.compile(
    r"(?P<label>[^\W\d](?:[(\[][^()\[\]]{0,60}[)\]]|[^:|=()\[\]]){0,60}?)(?: ?[:|]| \.{3,}|  |\t)[ \t:|]*(?P<value>.*)"
)
_NOISE = re.compile(r"[(\[][^()\[\]]*[)\]]|\bversions?\b|\bver\b|版本号?|\b(?:my|your|the)\b|[^\w/]|_")
_NUMBERED_GPU = re.compile(r"GPU ?\[?(?P<indexes>\d{1,2}(?:,\d{1,2}){0,15})\]?(?::|  ) *(?P<name>\S.*)")
_CUDNN_FILE = re.compile(r"(?:cuDNN version *: )?/\S{0,300}libcudnn\w{0,40}\.(?:so\.(?P<version>\d[\d.]*)|so|a)$")
_SEVERAL = re.compile(
    r"(?:\bor|\band|\bto|[,/&~]|->)[ (]{0,2}v?\d{1,3}\.\d|^[\d.]+(?:\+(?!\w)| or | ?- ?\d{1,2}\.\d)|^\[?e\.g", FLAGS
)


def _cuda_and_cudnn(text: str) -> Values:
    found = re.match(
        r"(?:cuda[ :=-]{0,3})?v?([\d.]+)(?:[ /,;&]{1,4}(?:and )?(?:cudnn[ :=-]{0,3})?(v?[\d.]+))?", text, FLAGS
    )
    return values.some_cuda(found[1]) + values.some_cudnn(found[2] or "") if found else []


def _built_for_cuda(text: str) -> Values:
    return [(Field.ACCELERATOR, "cpu")] if text == "None" else values.cuda(text)


def _built_for_rocm(text: str) -> Values:
    return [(Field.ACCELERATOR, "rocm")] if text[:1].isdigit() else []


def _gpus(text: str) -> Values:
    numbered = _NUMBERED_GPU.match(text)
    if numbered:
        return values.printed_gpu(numbered["name"])
    is_remark = any(words.search(text) for words in (cues.ADVICE, cues.WORKS, cues.FAILS))
    return [] if is_remark else values.typed_gpus(text)


def _nvcc(text: str) -> Values:
    return values.system_cuda(re.sub(r"^.*(?:release |cuda_)", "", text))


# Labels are compared in lower case, without brackets, punctuation, spaces or the word "version".
_LABELS: dict[str, Reader] = {
    label: reader
    for labels, reader in (
        ("torch pytorch pytorch/torch", values.torch),
        ("cudausedtobuildpytorch torchcuda pytorchcuda", _built_for_cuda),
        ("rocmusedtobuildpytorch torchhip", _built_for_rocm),
        ("cudaruntime systemcuda cudatoolkitinstalled", values.system_cuda),
        ("nvcc", _nvcc),
        ("cuda", values.some_cuda),
        ("cudnn", values.some_cudnn),
        ("cuda/cudnn", _cuda_and_cudnn),
        ("python", values.python),
        ("os system platform sysplatform operatingsystem osplatformanddistribution pythonplatform", values.system),
        ("系统 操作系统", values.system),
        ("driver nvidiadriver gpudriver cudadriver 驱动 显卡驱动", values.driver),
        ("gpu gpus gputype gpumodel gpumodels gpuname gpumodelsandconfiguration gpumodelandmemory", _gpus),
        ("graphicscard videocard 显卡", _gpus),
        ("howyouinstalledpytorch howdidyouinstallpytorch", values.source),
    )
    for label in labels.split()
}


def read_row(line: Line, form: Form) -> list[Statement] | None:
    """What a row states; None if the line is no row that we know."""
    text = line.text.strip("| ")
    if found := _NUMBERED_GPU.match(text):
        stated = values.printed_gpu(found["name"])
        return [Statement(*pair, line, form, index) for index in found["indexes"].split(",") for pair in stated]
    if found := _CUDNN_FILE.match(text):
        return [Statement(*pair, line, form) for pair in values.cudnn(found["version"] or "", Field.SYSTEM_CUDNN)]
    found = _ROW.match(text)
    reader = _LABELS.get(_NOISE.sub("", found["label"].lower())) if found else None
    if not found or not reader:
        return None
    value = found["value"].strip("| ")
    if line.text.startswith("|") and "|" in value:
        return []  # A table with a column for each of several environments.
    if reader is not _cuda_and_cudnn and reader is not values.system and _SEVERAL.search(value.partition(" (")[0]):
        return []
    return [Statement(*pair, line, form) for pair in reader(value)]
