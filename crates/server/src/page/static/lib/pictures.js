// Converts a user's picture to an image part of a chat message.

import { dataUrl } from './files.js';

/** Models read no more detail than about this, and a conversation resends its pictures in every turn. */
const [MAX_SIDE_PX, MAX_BYTES] = [1568, 500e3];

/** Returns the message part, or null if the browser cannot decode the file as a picture. */
export async function imagePart(file) {
  const picture = file.type.startsWith('image/') && (await createImageBitmap(file).catch(() => null));
  if (!picture) return null;
  const scale = Math.min(1, MAX_SIDE_PX / Math.max(picture.width, picture.height));
  // A JPEG is always re-encoded, which applies its rotation and removes its location data.
  const isFit = file.type === 'image/png' && scale === 1 && file.size <= MAX_BYTES;
  const url = await dataUrl(isFit ? file : await jpeg(picture, scale));
  picture.close();
  return { type: 'image_url', image_url: { url } };
}

function jpeg(picture, scale) {
  const [width, height] = [picture.width, picture.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = new OffscreenCanvas(width, height);
  const context = Object.assign(canvas.getContext('2d'), { fillStyle: 'white', imageSmoothingQuality: 'high' });
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0, width, height);
  return canvas.convertToBlob({ type: 'image/jpeg', quality: 0.85 });
}
