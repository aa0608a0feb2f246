"""Words so common that the usual tokenizers give each, after a space, one token."""

NOUNS = """
man woman child friend teacher doctor student writer artist judge king captain driver player worker
leader family team group crowd company school church court office market store bank hospital library
station hotel city town village country island river lake sea coast field forest hill mountain
valley road street bridge garden park farm house room door window wall floor roof table chair bed
box bag book letter paper map picture story song game plan idea question answer problem reason
method system report record list message name number car train ship boat plane engine machine tool
key clock light fire water stone glass metal wood gold oil food bread milk fish bird horse dog cat
tree plant seed fruit sun moon star wind rain snow cloud storm morning evening night summer winter
season year week hour moment voice sound color shape line circle corner price cost trade law rule
order power peace battle journey path north south center edge surface model signal
""".split()

VERBS = """
found saw made took gave kept left held brought built changed moved opened closed carried followed
joined reached passed crossed covered watched studied described explained remembered noticed needed
wanted liked loved helped served used tested checked measured counted named called asked answered
showed offered shared sold bought lost won met knew heard read wrote drew chose caught pulled pushed
raised turned faced entered visited protected supported improved replaced removed added created
discovered accepted ordered prepared
""".split()

ADJECTIVES = """
old new young small large long short high low early late good bad great little big strong weak quiet
loud bright dark warm cold hot dry clean clear simple hard soft heavy fast slow rich poor free busy
empty full wide deep thin green blue red white black brown famous strange common rare local foreign
public private modern ancient natural wild safe happy serious careful perfect special similar
different secret final sweet fresh
""".split()

PREPOSITIONS = """
in on near under behind beyond across before after with without from inside around
""".split()

#: N, V, A and P stand for a noun, a verb, an adjective and a preposition.
SENTENCES = [
    "The A N V the N P the N .",
    "One N V the A N , and the N V it .",
    "Then the N V every A N P the N .",
    "But no N P the A N V that N .",
    "When the N V the N , the A N was A .",
    "This N , P the N , V another N .",
    "Each A N V the N of the N .",
    "So they V the A N P their N and its N .",
]

OPENING = "Note"
#: A sweep sends these in another order each time, so that no gateway can replay a stored reply.
CLOSING_WORDS = (" king", " ship", " lake", " road", " moon", " bird", " fire", " gold")
_LAST_REQUEST = ". Now write a very long story about this, with"
ENDING = f"{_LAST_REQUEST}{''.join(CLOSING_WORDS)}."
SHUFFLED_ENDING = (_LAST_REQUEST, CLOSING_WORDS, ".")
ENDING_UNITS = len(ENDING.split()) + 2
