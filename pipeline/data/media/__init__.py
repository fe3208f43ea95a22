"""Imports images, boxes, masks and video from common formats, such as COCO, VOC and YOLO."""
