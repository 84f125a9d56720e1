"""Shell commands that a listing gives in place of a file. None is ever run.

One that only decodes, resamples or picks a channel is read as the file that it names.
"""

import re

_FILE = r"(?P<file>-|[^-\s]\S*)"
_STDOUT = r"(?:-|/dev/stdout|pipe:1?)"

_SOX_QUIET = r"-[qDRGS]|-V\d?|--(?:no-dither|no-show-progress|guard|ignore-length)"
# A rate or an encoding before the file's name would override its header.
_SOX_IN = rf"(?: (?:{_SOX_QUIET}|(?:-t ?|--type[ =])\.?(?:wav|flac|mp3|sph|ogg|opus|aiff?|au|sox)))*"
_SOX_OUT = (
    rf"(?: (?:{_SOX_QUIET}|-[s1234LB]|(?:-[rb] ?|--(?:rate|bits)[ =])[\d.]+k?|(?:-c ?|--channels[ =])[12]"
    r"|(?:-[et] ?|--(?:encoding|type|endian)[ =])[\w.-]+))*"
)
_SOX_EFFECTS = (
    r"(?: (?:rate(?: -[a-zA-Z])*(?: [\d.]+k?)?|channels 1|dither|remix (?:-|(?P<from1>[1-9]\d*))))*"
)
_FFMPEG_QUIET = r"-(?:y|nostdin|nostats|hide_banner|vn|sn|dn|bitexact)|-(?:v|loglevel|threads) \S+"
_FFMPEG_OUT = (
    rf"(?: (?:{_FFMPEG_QUIET}|-(?:ar|ab|b:a|sample_fmt|map_metadata|f?flags) \S+|-ac [12]|-f (?:wav|flac)"
    r"|-(?:acodec|c:a|codec:a|c) (?:pcm_\w+|flac)|-map 0:a(?::0)?|-map_channel 0\.0\.(?P<from0>\d+)"
    r"|-(?:af|filter:a) (?:aresample=[\w=:]+|pan=(?:mono|1c)\|(?:c0|FC)=c(?P<pan>\d+))))*"
)
_FLAC = r"(?: (?:-[cdsF]+|--decode|--stdout|--silent|--totally-silent))*"
_SPH2PIPE = r"(?: (?:-f ?(?:wav|rif)|-[pua]|-c ?(?P<from1>[12])))*"

# The steps that a command may be made of. Only the first reads a file.
_STEPS = [
    re.compile(step)
    for step in (
        rf"sox{_SOX_IN} {_FILE}{_SOX_OUT} (?:{_STDOUT}|-p){_SOX_EFFECTS}",
        rf"ffmpeg(?: (?:{_FFMPEG_QUIET}|-f (?:wav|flac|mp3)))* -i {_FILE}{_FFMPEG_OUT} {_STDOUT}"
        rf"(?: (?:{_FFMPEG_QUIET}))*",
        rf"flac{_FLAC} {_FILE}{_FLAC}",
        rf"sph2pipe{_SPH2PIPE} {_FILE}{_SPH2PIPE.replace('from1', 'after')}",
        rf"(?:cat|wav-copy) {_FILE}(?: -)?",
        rf"mpg123(?: -[qm])* (?:-w|--wav) -(?: -[qm])* {_FILE}",
        rf"(?:lame(?: --decode| --quiet| --silent)+|shorten -x) {_FILE} -",
        rf"opusdec(?: --force-wav| --quiet| --rate \d+)* {_FILE} -",
        rf"oggdec(?: -Q| --quiet)* -o - {_FILE}",
    )
]
_FIRST_CHANNEL = {"from0": 0, "pan": 0, "from1": 1, "after": 1}
_WORD = re.compile(r"""\||(?:[^\s|'"\\]|\\.|'[^']*'|"[^"]*")+|\S""")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")


def decoded_file(command: str) -> tuple[str, int | None] | None:
    """The file and channel of a command that does nothing but decode one; None for any other."""
    command = re.sub(r" (?:2> ?|< ?)/dev/null", "", command).strip().removesuffix("|")
    # Within double quotes a shell still expands $ and `, and within single ones nothing.
    if re.search(r"[;&<>`$\0]", _QUOTED.sub(lambda part: re.sub("[;&<>]", "", part[3] or ""), command)):
        return None
    steps: list[list[str]] = [[]]
    for word in _WORD.findall(command):
        if word == "|":
            steps.append([])
        else:
            # A space within a word is set aside, so that spaces can part the words.
            steps[-1].append(_QUOTED.sub(lambda part: part[part.lastindex or 0], word).replace(" ", "\0"))
    files, channels = [], []
    for program, *arguments in (step or [""] for step in steps):
        line = " ".join([program.rpartition("/")[2].removesuffix(".exe"), *arguments])
        if not (match := next(filter(None, (step.fullmatch(line) for step in _STEPS)), None)):
            return None
        fields = match.groupdict()
        files.append("-" if match["file"] in ("pipe:", "pipe:0", "/dev/stdin") else match["file"])
        channels += [int(fields[name]) - first for name, first in _FIRST_CHANNEL.items() if fields.get(name)]
    if files[0] == "-" or any(file != "-" for file in files[1:]):
        return None
    return files[0].replace("\0", " "), next(iter(channels), None)
