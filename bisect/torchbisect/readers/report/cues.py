"""Patterns for the words that tell whether a bug report's sentence is about what fails, what works, or neither.

A value is a version, a GPU model or an operating system that the sentence names. A listing is a block of such values,
such as the output of `pip list`. The text under each pattern says what a match means.
"""

import re

from torchbisect.readers.report.values import FLAGS


def _words(latin: str, other: str = "(?!)") -> re.Pattern[str]:
    """Compile a pattern that finds `latin` as whole words, or `other` anywhere.

    `other` is for text that has no word boundaries, such as Chinese. Its default matches nothing.
    """
    return re.compile(rf"(?<![a-z_.])(?:{latin})(?![a-z_])|{other}", FLAGS)


_TROUBLE = r"(?:errors?|problems?|issues?|crash(?:es)?|warnings?|bug)"
NOT_WORKING = _words(
    r"(?:\w{2,6}n'?t|not|never|no longer|stop(?:s|ped)|cannot|neither|none of \w+|nothing|no|nicht|ne)"
    r" (?:\w+ ){0,2}?(?:work(?:s|ed|ing)?|fix(?:ed)?|solved?|resolved?|help(?:ed)?|go away|fine|ok|funciona|fonctionne)"
    r"|(?:\w{2,6}n'?t|not|cannot|unable to) (?:be )?successfully"
    r"|funktioniert nicht",
    r"[不没未无][能法有]?(?:正常|解决|成功)|不行|没有?用|не работает",
)
"""A denial of a word of `WORKS`: "does not work", "never fixed it"."""
WORKS = _words(
    r"(?<!I'm )(?<!I am )(?<!I )(?<!your )(?<!great )(?<!nice )(?<!the )(?<!this )(?!^work )"
    r"work(?:ing)?(?! around| on a)"
    r"|works|worked"
    r"|(?:(?:runs?|ran|is|was|are|trains?) )?(?:fine(?![ -]?tun)|ok(?:ay)?)"
    r"|(?:runs?|ran) (?:well|smoothly|correctly|normally)"
    r"|succe(?:eds|eded|ssful(?:ly)?(?! install))|passes|passed(?! to)|finishes|(?:last|known) good"
    rf"|(?:fix(?:es|ed)|(?:re)?solve[sd]|silences|cure[sd])(?: (?:it|(?:the|this|my) {_TROUBLE}))?"
    rf"|(?:{_TROUBLE} (?:is |was |has )?)?(?:go(?:es)? away|went away|gone|disappear(?:s|ed)?)"
    rf"|(?:no|without(?: any)?) (?:such )?{_TROUBLE}"
    r"|(?:\w{2,6}n'?t|not|unable to|cannot) (?:happen|occur|reproduce|repro|fail|crash|appear|see|have this|get this)"
    rf"(?: (?:it|(?:the|this) {_TROUBLE}))?"
    r"|(?:never|no longer) (?:fail(?:s|ed)|crash(?:es|ed)|hangs|breaks|segfaults|happen(?:s|ed)|occurs)"
    r"|funciona|funktioniert|fonctionne",
    r"正常|解决了|已解决|没有?问题|可以(?:运行|跑|了)|就好了|成功|動きま(?:す|した)|работает|정상",
)
"""Something works: "runs fine", "fixed it", "no errors", "cannot reproduce". Not "I work" or "fine-tune"."""
FAILS = _words(
    rf"{_TROUBLE}|fail\w*|crash\w*|broken?|breaks?|rais\w+|throws?|dies|quits|hangs?|segfaults?|cannot|can't|unable"
    r"|wrong|nan|bad|regress\w+|happens?|occurs?|ends in|fehler|erreur|erro|falla",
    r"_STATUS_|报错|错误|失败|出错|エラー|ошибк|오류",
)
"""Something fails."""
WITHOUT_TROUBLE = _words(
    r"without (?:(?:rais|throw|giv|show|print|emitt|gett)ing )?(?:(?:an?|any|the|this|that|such an?) )?(?:single )?"
    r"\w*(?:error|exception|problem|issue|crash|warning|failure|failing)(?:e?s|ing)?"
)
"""Trouble that is named only to deny it: "without a warning". Weaker than `WORKS`: "it hangs without an error"."""
TICKED = re.compile(r"\((?:works|worked|working|ok|good|fine|passes)\)|[\u2705\u2713\u2714]", FLAGS)
"""A row's value is marked as one that works."""
SWITCHED = _words(
    r"cpu|cudnn\.\w+|torch\.backends\S*|disabl\w+|batch|smaller|single|fp32|float32|eager|tensorflow|keras|jax|sometimes"
)
"""It works thanks to something other than the environment."""
GLUE = _words(
    r"an?|the|and|with|on|in|under|of|for|to|is|are|am|does|it'?s?|this|that|currently|version|os|system|arch|box|lts|x"
    r"|nvidia(?:'s)?|gpus?|graphics|cards?|gb?|mib|machine|server|env(?:ironment)?|setup|specs"
    r"|(?:your )?(?:code|script|repo|demo)|con|y|mit|und|avec|et|com",
    r"显卡|版本|环境|系统|机器|目前|现在|装的|配的|使?用|出现了|[是为和的我]",
)
"""Words that join values, and say nothing about them."""
CLAIMS = re.compile(
    r"(?:^| )(?:(?:i|i'm|we|we're)(?: (?:use|using|run|running|have))?|my(?: running)?|our|here"
    r"|uso|tengo|j'utilise|benutze"
    r"|fail(?:s|ed|ing)|crash(?:es|ed)|hangs|breaks|segfaults|(?:cannot|can't) run"
    r"|(?:get|got|getting|facing|see) (?:following )?error|error (?:occurs|happens)"
    r"|(?:since|after) (?:upgrading|updating|moving)(?: from)?)$"
)
"""The only words that can lead up to a value of the failing environment, once the words of `GLUE` are taken out:
"I use", "my", "fails"."""
FAILING = re.compile(r"fail(?:s|ed)|crash(?:es|ed)|hangs|breaks|raises|throws|(?:i )?(?:get|got) error|错误|报错")
"""The words that can follow a value of the failing environment, if nothing leads up to it."""
OWN = re.compile(r"\bI(?:'ve| have)? (?:installed|use|am using)\b|\bI'm using\b", FLAGS)
"""What follows is the reporter's, whatever the sentence goes on to announce."""
DEFINES = re.compile(r"^ ?the (?:card|gpu|os|system|driver|environment) is\b", FLAGS)
"""A sentence's start that means no more than "my": "The card is …"."""
ADVICE = _words(
    r"tr(?:y|ied|ying)(?! to (?:run|train|use|repro))|should|would|could|might|maybe|perhaps|please|must|if|unless"
    r"|you|your(?! (?:code|repo|model|script|demo|project))"
    r"|they|their|his|her|colleague\w*|friend\w*|authors?|recommend\w*|suggest\w*|requir\w+|needs?|want\w*"
    r"|supports?|compatible|readme|docs|documentation|tested|according|e\.g|such as|instead of|rather than|than|least"
    r"|before|previous(?:ly)?|earlier|old(?:er)?|until|not (?:on|in|with|using|use|have)"
    r"|(?:don't|can't|cannot) (?:have|use|install)"
    r"|had to|have to|will|plan\w*|expects?|expected|another|other|also|same (?:\w+ )?(?:here|with|on|for)",
    r"应该|建议|需要|要求|尝试|试|支持|请|你|您|作者|如果|是否|是不是|之前|[\u2705\u2713\u2714]",
)
"""A value near these is not of the reporter's failing environment, whatever leads up to it."""
DEMANDED = re.compile(
    r"\+(?!\w)| ?(?:or|and) (?:later|newer|higher|above|up|older|below|lower|earlier)|以上|以下"
    r"| (?:is|are|was) (?:not )?(?:required|needed|recommended|supported|installed too)"
    r"| (?:only |does not |doesn't )?(?:requires|needs|supports?|ships|comes)",
    FLAGS,
)
"""What follows a value that is a requirement: "2.1 or later", "2.1 is required"."""
ALTERNATIVE = re.compile(r" ?(?:,|/|~|-|or|and|to|->|vs\.?|\((?:and|or)|和|或) ?v?\d{1,3}\.\d", FLAGS)
"""What follows a value that is one of several: "2.1 or 2.2", "2.1/2.2"."""
CHANGED = _words(
    r"(?:up|down)grad\w+|updat\w+|switch\w+|mov(?:e|ed|ing)|chang(?:e|ed|ing)|revert\w*|back"
    r"|reinstall\w*|installing|pinn\w+",
    r"降[级到]?|升级到?|更?换[成到]?|改[成到]?",
)
"""A move to another version."""
QUESTION = re.compile(
    r"^(?:(?:so|and|but|hi|hello),? )?"
    r"(?:is|are|do|does|did|can|could|should|which|what|how|where|will|has|have|any\w*)\b.*\?|[吗呢]\W*$",
    FLAGS,
)
"""A sentence that asks, and so asserts nothing."""
SUBJECT = re.compile(
    r"(?:^|(?<![a-z])(?:it|this|that|which|everything|all|code|script|and|one))"
    r"[ ,(:-]*(?:(?:still|used|to|also|all|is|was|does|did|now|just) )*$",
    FLAGS,
)
"""Before "works": what works is the reported program ("it still", "my code"), and not some other thing."""
FILLER = _words(
    r"everything|all|same|still|also|was|does|did|now|just|then|which|makes|by|after|using|my|fine|well|perfectly|me"
)
"""Words that may stand between "works" and the value that it is said of."""
SUPPOSED = _words(r"should|would|might|may|will|if|whether|you|they|hope|says?|said|seems?|to get|make it|tr(?:y|ied)")
"""With these, "works" is a hope or hearsay."""
PLACE = re.compile(
    r" *(?:(?:fine|well|perfectly|correctly|for me|again) )*(?:on|with|in|under|using|for|by|after|:)", FLAGS
)
"""After "works": it goes on to say where, as in "works fine on"."""
PURPOSE = re.compile(
    r"(?: (?:fine|well|perfectly|correctly))* (?:for|in|with) (?!me\b|us\b|(?:this|the same|my|our) )", FLAGS
)
"""After "works": it serves for something else, such as games."""
MISBEHAVES = _words(
    r"hang\w*|freez\w+|froze\w*|stuck|deadlock\w*|slow\w*|nans?|wrong|incorrect|leak\w*|differ\w*|garbage|crash\w*",
    r"卡住|很慢|变慢",
)
"""Trouble that comes without an error."""
USED_TO_WORK = _words(
    r"used to|stopped|no longer|anymore|any more|broke|regress\w+|(?:since|after) (?:\w+ ){0,2}(?:upgrad|updat|mov)\w+"
    r"|(?:upgraded|updated)|(?:worked|was working) (?:\w+ )?(?:before|yesterday|until|last)"
)
"""The trouble is a regression."""
NEVER_WORKED = _words(
    r"never worked|first time|fresh\w*|new (?:laptop|machine|pc|install\w*)|just (?:installed|cloned)"
)
"""The trouble came with the first install."""
CONTRAST = re.compile(
    r"(?<![a-z])(?:but|while|whereas|however|although|though|yet|pero|aber|mais)(?![a-z])|;|但是?|不过|而", FLAGS
)
"""Where a sentence turns from one environment to another."""
ME_TOO = re.compile(
    r"\bsame (?:issue|problem|error|bug|here)\b(?! (?:both|if|even|after|again))|\bme too\b|^\+1\b|同样的|同问", FLAGS
)
"""Somebody else has the same trouble."""
ADVISES = _words(r"you (?:need|should|must|have to|can|may|might|could)", "你需要|你可以|您可以")
"""A paragraph with these words gives advice, so an "I have" in it is about the adviser's machine."""
ANNOUNCES = _words(r"env(?:ironment)?s?|setup|config\w*|versions|following|below|combination", r"环境|配置|:$|^#")
"""A listing may follow a sentence with these."""
OTHER_MACHINE = _words(
    r"(?:another|other|different|second|two) (?:machine|server|computer|pc|laptop|gpu|card|node|host)s?"
)
"""The report speaks of more than one machine."""

ELSEWHERE = _words(
    r"tr(?:y|ied)(?! to)|should|needs?|recommend\w*|suggest\w*|requir\w+|dependencies are|prerequisites?|readme|tested"
    r"|another|other|previous|old|had to|solution|workaround|(?:up|down)graded|(?:switched|changed) to|install"
    r"|colleague\w*|friend\w*|authors?|their|saved|trained|exported|built for"
    r"|^(?:#+ )?(?:before|good|expected environment):?$",
    "建议|要求",
)
"""The listing that these announce is not of the failing environment."""
NOW = _words("new|now|current", "现在")
"""The sentence is about the present setup, as in "Solved. Now I have …"."""
IT_WORKS = re.compile(
    r"(?:(?:and|now|then|it|this|that|everything),? ){1,4}"
    r"(?:work(?:s|ed)|fixed it|solved it)(?: now| fine| for me)*\W*$",
    FLAGS,
)
"""A whole sentence such as "And now it works."."""
NEXT_VERDICT = re.compile(
    r"(?:,| and) (?=(?:it |this )?(?:works|worked|fails|failed|crashes|breaks) (?:fine )?(?:on|with|in)\b)", FLAGS
)
"""The comma or "and" in "works on A, fails on B"."""
CURED = _words(r"had to|solution|workaround|the fix|did the trick|(?:up|down)graded|reinstalled")
"""A later post with these tells how the trouble ended."""
