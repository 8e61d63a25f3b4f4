"""Whether a report is ours to answer, and in which language."""

import re
from collections.abc import Sequence

from opdoctor.worker.contract import Language
from opdoctor.worker.intake import subjects
from opdoctor.worker.intake.code import Code
from opdoctor.worker.intake.line_kinds import HAN
from opdoctor.worker.intake.lines import Line
from opdoctor.worker.logs.incident import Incident

_LONGEST_READ = 100_000
_FEW_WORDS = 25


def _any_of(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_AUTOGRAD = _any_of(
    r"autograd|autodiff|pylayer|bprop|backprop|back-prop|(?<![a-z])grads?(?![a-z])|gradcheck|jacobian|hessian",
    r"(?<!color )(?<!colour )gradient(?![ -]boost)",
    r"derivative|differentia[bt]|backwards?(?![ s-]{0,2}(?:in)?compat)|custom (?:op|function|kernel)|ops\.custom",
    r"梯度(?!提升)|反向(?!代理|兼容)|反传|求导|导数|微分|[二高]阶导|自定义.{0,8}(?:算子|op)",
)
_NOT_LEARNING = _any_of(
    r"(?<![a-z])(?:nan|inf)(?![a-z])|(?:n't|not|never) (?:\w+ )?(?:learn|train|updat|chang|decreas|converg)",
    r"(?:loss|weights?|parameters?) (?:\w+ ){0,2}(?:same|constant|stuck|frozen|flat|unchanged)|diverg",
    r"不(?:更新|下降|收敛|变|动|降)|没有?(?:更新|变化)|学不[到动]|训不|发散",
)
_TROUBLE = _any_of(
    r"error|exception|fail|crash|wrong|incorrect|mismatch|differ(?!enti|ence between)",
    r"(?:n't|not|never|cannot) (?:\w+ ){0,2}(?:work|match|run|flow|updat|chang|call|comput|reach|right|correct)",
    r"(?<![a-z])(?:none|nan|inf|zeros?)(?![a-z])"
    r"|broken(?! link)|break|raise|throw|segfault|explod|vanish|unexpected|problem|(?<!the )bug\b|no grad",
    r"报错|错误|出错|失败|崩|不对|不一致|对不上|有问题|异常",
    r"为 ?0|是 ?0|全 ?0|为零|为空|不了|不起来|不通|过不去|无法|没有梯度|不更新|消失|爆炸",
)
_NO_TROUBLE = _any_of(
    r"\b(?:no|not|without)(?: \w+){0,2} (?:errors?|problems?|bugs?)|(?:没有?|不|不再)(?:报错|出错|问题)"
)
_DOCS_FORM = _any_of(r"the doc issue|document links?\b|文档(?:链接|反馈)")
_CUSTOM = _any_of(r"custom|pylayer|autograd\.function|bprop|自定义")
_FEATURE_FORM = _any_of(
    r"feature,? (?:request|description|motivation)|\[feat|/kind feature|\brfc\b|solution you'd like",
    r"需求描述|新需求|功能(?:请求|建议|需求)|特性(?:请求|需求|建议)|提案",
)
_WISH = _any_of(
    r"\bproposal\b|\b(?:i|we) propose|proposed (?:syntax|api|feature|change)",
    r"(?:would|'d) be (?:\w+ )?(?:nice|great|useful|helpful|convenient|handy)|\bi wish\b",
    r"(?:please|could you|can we|could we) (?:add|support|expose)|plans? to (?:add|support)|\broadmap\b",
    r"(?:希望|建议|能否|可否|能不能|是否考虑).{0,12}(?:支持|增加|新增|添加|加一个|加个)|计划支持|支持计划|什么时候.{0,6}支持",
)
_PERFORMANCE = _any_of(
    r"\bslow|speed|throughput|latency|performance|utili[sz]ation|memory (?:leak|usage|grow)|\bhangs?\b|deadlock",
    r"慢|性能|耗时|速度|利用率|泄[漏露]|[显内]存.{0,4}(?:涨|占用)|卡住|卡死",
)
_ELSEWHERE = _any_of(
    _PERFORMANCE.pattern,
    r"\btypos?\b|misspel|spelling|(?:broken|dead) link|\b404\b|translat|licen[sc]e|\bcss\b",
    r"错别字|笔误|拼写|链接.{0,6}(?:失效|打不开)|翻译",
    r"(?:cannot|can't|fails? to|unable to) (?:install|build|compile|download)|(?:installation|build) fail",
    r"安装.{0,6}(?:失败|报错|不上)|编译.{0,6}(?:失败|不过)",
    r"\bsav(?:e|ing)\b|\bload(?:ing)?\b|data ?loader|inference|predict|\bonnx|tensorrt|\bexport",
    r"learning rate|schedul|resum|distributed|\bddp\b|multi-?(?:gpu|node)|\bseed|logging|tensorboard|metric",
    r"保存|加载|推理|预测|导出|部署|学习率|续训|多卡|多机|分布式|随机种子|可视化",
)
_WRONG_RESULT = _any_of(
    r"(?:wrong|incorrect|zero|no|nan) grad|grad\w* (?:\w+ ){0,3}(?:wrong|incorrect|none|nan|zero)",
    r"(?:梯度|导数).{0,10}(?:不对|错|none|nan|为 ?0|不一致)|没有梯度",
)
_SET_UP_FAILURE = _any_of(
    r"^(?:Import|ModuleNotFound|FileNotFound|Permission|URL|HTTP|SSL\w*|Connection\w*|Timeout|Unpickling|Unicode\w*)Error",
    r"cannot open shared object|DLL load|undefined symbol|GLIBC|NVIDIA driver|no kernel image|Error building extension",
    r"\b[NH]CCL\b|No space left|download|shared memory",
)
_OUT_OF_MEMORY = _any_of(r"out of memory|OutOfMemory|MemoryError|ResourceExhausted")
_FORWARD_FRAME = re.compile(r"forward|construct|\btrain")
_AUTOGRAD_FRAME = re.compile(
    r"[bB]ackward(?!s? ?-?compat)|bprop|[gG]rad(?![a-z])|gradient|gradcheck|\.apply\(|PyLayer|Custom\b"
)

_TEMPLATE_LINE = re.compile(r"\s*+(?:#{2,6} |(?:- )?\*\*.*\*\*:?\s*$|【[^】]*+】(?:/?【[^】]*+】)?\s*$|_No response_)")
_NOT_WORDS = re.compile(r"https?://\S++|`[^`]*+`")
_ENGLISH_WORD = re.compile(r"(?<![\w.])[A-Za-z][a-z]++(?![\w(])", re.ASCII)
_KANA = re.compile(r"[\u3040-\u30ff]")


def written(prose: Sequence[Line]) -> str:
    """The author's own words. A form's headings are in both languages, and say `bug` whatever the matter is."""
    return "\n".join(line.text for line in prose if not _TEMPLATE_LINE.match(line.text))[:_LONGEST_READ].strip()


def language_of(prose: Sequence[Line]) -> Language:
    text = _NOT_WORDS.sub("", written(prose) or _everything(prose))
    han = len(HAN.findall(text))
    return "zh" if 2 * han > len(_ENGLISH_WORD.findall(text)) and 4 * len(_KANA.findall(text)) < han else "en"


def is_about_documentation(prose: Sequence[Line]) -> bool:
    return bool(_DOCS_FORM.search(_everything(prose)))


def is_relevant(prose: Sequence[Line], log: Sequence[Line], codes: Sequence[Code], incident: Incident | None) -> bool:
    has_op = any(map(subjects.defines_op, codes))
    everything, words = _everything(prose), written(prose)
    speaks_of_it = bool(_AUTOGRAD.search(everything))
    has_gradient_code = any(map(subjects.concerns_autograd, codes))
    if _FEATURE_FORM.search(everything):
        return False
    if incident is not None and not incident.is_consequence:
        return _is_relevant_error(incident, everything, log, has_op=has_op, has_gradient_code=has_gradient_code)
    is_sketch = not codes or any(statement.elided for code in codes for statement in code.statements)
    if _WISH.search(words) and (is_sketch or not _tells_of_trouble(words)):
        return False
    if has_op or _WRONG_RESULT.search(words):
        return True
    if has_gradient_code:
        return _is_relevant_program(words, speaks_of_it=speaks_of_it, reads=any(map(subjects.reads_gradient, codes)))
    if _ELSEWHERE.search(words) or (is_about_documentation(prose) and not codes):
        return False
    return speaks_of_it and bool(codes or _tells_of_trouble(words or everything))


def _is_relevant_program(words: str, *, speaks_of_it: bool, reads: bool) -> bool:
    if _NOT_LEARNING.search(words):
        return True
    if _PERFORMANCE.search(words):
        return reads and _tells_of_trouble(words)
    says_little = len(words.split()) + len(HAN.findall(words)) / 2 < _FEW_WORDS and not _ELSEWHERE.search(words)
    return reads or speaks_of_it or says_little


def _tells_of_trouble(words: str) -> bool:
    return bool(_TROUBLE.search(_NO_TROUBLE.sub("", words)))


def _everything(prose: Sequence[Line]) -> str:
    return "\n".join(line.text for line in prose)[:_LONGEST_READ]


def _is_relevant_error(
    incident: Incident, prose: str, log: Sequence[Line], *, has_op: bool, has_gradient_code: bool
) -> bool:
    signature = incident.recognition.signature if incident.recognition else None
    if signature and (signature.about_autograd or has_op):
        return True
    if signature and has_gradient_code and signature.name != "device_missing":
        return True
    failure = incident.failure
    text = failure.text if failure else incident.quote
    if _SET_UP_FAILURE.search(text):
        return False
    if has_op or _OUT_OF_MEMORY.search(text):
        return has_op
    trail = " ".join(f"{frame.function} {frame.source}" for frame in (failure.frames if failure else ()))
    # A crash has no Python frames, but the C++ stack beside it may name the backward pass.
    if _AUTOGRAD_FRAME.search(f"{trail or _everything(log)} {text}".replace("no_grad", "")):
        return True
    # A traceback that never comes near a gradient outweighs a passing mention of one.
    is_elsewhere = bool(trail) and not (has_gradient_code or _CUSTOM.search(prose) or _FORWARD_FRAME.search(trail))
    return bool(_AUTOGRAD.search(prose)) and not is_elsewhere
