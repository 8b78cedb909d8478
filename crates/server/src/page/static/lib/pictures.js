// A user's picture, as a part of a message.

import { dataUrl } from './files.js';

/** Models read no more than about this, and a conversation sends its pictures again in every turn. */
const [LONGEST_SIDE_PX, MOST_BYTES] = [1568, 500e3];

/** Null for a file that the browser cannot show as a picture. */
export async function imagePart(file) {
  const picture = file.type.startsWith('image/') && (await createImageBitmap(file).catch(() => null));
  if (!picture) return null;
  const scale = Math.min(1, LONGEST_SIDE_PX / Math.max(picture.width, picture.height));
  // A JPEG is always drawn anew, which turns it upright and leaves out where it was taken.
  const isFit = file.type === 'image/png' && scale === 1 && file.size <= MOST_BYTES;
  const url = await dataUrl(isFit ? file : await jpeg(picture, scale));
  picture.close();
  return { type: 'image_url', image_url: { url } };
}

function jpeg(picture, scale) {
  const [width, height] = [picture.width, picture.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = new OffscreenCanvas(width, height);
  const pen = Object.assign(canvas.getContext('2d'), { fillStyle: 'white', imageSmoothingQuality: 'high' });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(picture, 0, 0, width, height);
  return canvas.convertToBlob({ type: 'image/jpeg', quality: 0.85 });
}
