// Text from publishers and workers may hold characters that hide, or that reorder what is around them.

/** Control, format and separator characters, which include the bidirectional ones. Not tab and line feed. */
const HIDDEN = /(?![\t\n])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} character */
const spelled = character => `⟨U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}⟩`;

/** Every text of the page goes through this. @param {string} text */
export const visible = text => text.replace(HIDDEN, spelled);

/** For a name: also spells out the white space and the invisible marks that would make two names look alike. @param {string} text */
export const exact = text => text.replace(/[^\S ]|\p{DI}|^ | $| (?= )/gu, spelled);
