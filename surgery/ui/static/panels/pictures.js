// The fields that say how pictures are prepared, whether to feed them or to build that into the model.

/** @import { Field } from "./dialog.js" */

const CONVENTIONS = {
  "0 to 1": { scale: "1/255", mean: "0", std: "1" },
  "-1 to 1": { scale: "1/255", mean: "0.5", std: "0.5" },
  "0 to 255": { scale: "1", mean: "0", std: "1" },
  ImageNet: { scale: "1/255", mean: "0.485, 0.456, 0.406", std: "0.229, 0.224, 0.225" },
};

/** @type {Field[]} None has a default: a wrong guess gives results that look right. */
export const NORMALISING = [
  {
    name: "convention",
    label: "Convention",
    options: [["", "Choose, or type"], ...Object.keys(CONVENTIONS)],
    presets: CONVENTIONS,
  },
  { name: "scale", label: "Scale", width: "half" },
  { name: "mean", label: "Mean", width: "half", hint: "One number, or one a channel" },
  { name: "std", label: "Deviation", width: "half", hint: "Both in the model's order" },
];

/** @type {Field[]} */
export const RESIZING = [
  { name: "resize", label: "Resize", options: [["", "None"], "stretch", "letterbox", "crop"], width: "third" },
  {
    name: "size",
    label: "Size",
    width: "third",
    hint: "Height x width, unless the model fixes it",
    when: ({ resize }) => resize !== "",
  },
  {
    name: "crop_fraction",
    label: "Crop fraction",
    width: "third",
    hint: "Such as 224/256",
    when: ({ resize }) => resize === "crop",
  },
];
