"""Class lists of the standard benchmarks, and names as people say them."""

VOC = (
    "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,person,"
    "pottedplant,sheep,sofa,train,tvmonitor"
).split(",")
COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")
PRESETS = {"voc": VOC, "coco": COCO}
SPOKEN = {"diningtable": "dining table", "pottedplant": "potted plant", "tvmonitor": "tv monitor"}


def spoken(name: str) -> str:
    """The words that CLIP and the generator are given for a class."""
    return SPOKEN.get(name, name.replace("_", " "))


def head_order(base: list[str], novel: list[str], benchmark: str | None) -> list[str]:
    """Novel classes follow the base classes, except on COCO, whose heads are sorted by category id."""
    names = base + [name for name in novel if name not in base]
    return sorted(names, key=COCO.index) if benchmark == "coco" and set(names) <= set(COCO) else names
